package server

import "github.com/varflow/varflow/tensor"

// wholeBody is for work that needs all of the first request's body at once.
type wholeBody struct {
	request request
	fetched []byte
}

// gather is that of work.
func (b *wholeBody) gather() ([]fetch, error) {
	if b.fetched != nil {
		return nil, nil
	}
	b.fetched = tensor.NewBuffer(tensor.U8, b.request.Size).Bytes()
	return []fetch{{Into: b.fetched}}, nil
}

func (b *wholeBody) bytes() []byte {
	if b.request.AtHand() {
		return b.request.Body
	}
	return b.fetched
}
