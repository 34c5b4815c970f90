package protocol

const (
	// Version is compared when a store starts. It changes with the meaning of any message, or of any use.
	Version = 6

	// InlineBytes is the longest body or answer that comes with its request or reply.
	InlineBytes = 4 << 10
	// PieceBytes is the longest piece.
	PieceBytes = 1 << 20
	// MaxBytes bounds a share, and so any size that a peer states.
	MaxBytes = 1 << 40
)

// Message is what goes between two ranks.
type Message interface {
	tag() tag
	code(c *Coder)
}

type tag int

const (
	tagRequest tag = iota
	tagFetch
	tagBodyPiece
	tagReply
	tagFailure
	tagAnswerPiece
	tagPing
	tagPong
	tagIntroduction
	tagLastRound
	tagFinished
	tagLoss
	tagStall
	tags // their number
)

var newMessage = [...]func() Message{
	tagRequest:      func() Message { return new(Request) },
	tagFetch:        func() Message { return new(Fetch) },
	tagBodyPiece:    func() Message { return new(BodyPiece) },
	tagReply:        func() Message { return new(Reply) },
	tagFailure:      func() Message { return new(Failure) },
	tagAnswerPiece:  func() Message { return new(AnswerPiece) },
	tagPing:         func() Message { return new(Ping) },
	tagPong:         func() Message { return new(Pong) },
	tagIntroduction: func() Message { return new(Introduction) },
	tagLastRound:    func() Message { return new(LastRound) },
	tagFinished:     func() Message { return new(Finished) },
	tagLoss:         func() Message { return new(Loss) },
	tagStall:        func() Message { return new(Stall) },
}

// Data is a body or an answer.
type Data struct {
	Size int
	// Inline is the data itself, if Size is at most InlineBytes.
	Inline []byte
}

// DataOf returns what a message says of some data.
func DataOf(data []byte) Data {
	if len(data) > InlineBytes {
		return Data{Size: len(data)}
	}
	return Data{len(data), data}
}

// IsInline tells whether the data is in its message.
func (d *Data) IsInline() bool { return d.Size <= InlineBytes }

func (d *Data) code(c *Coder) {
	c.size(&d.Size)
	if d.IsInline() {
		c.bytes(&d.Inline)
		c.require(len(d.Inline) == d.Size)
	} else {
		d.Inline = nil
	}
}

// Request goes from a worker to a server.
type Request struct {
	// ID tells it from the worker's other requests to that server. The messages that follow from it have the same.
	ID       int
	Priority int
	Ask      Ask
	Body     Data
}

func (*Request) tag() tag { return tagRequest }

func (m *Request) code(c *Coder) {
	c.count(&m.ID)
	c.anyInt(&m.Priority)
	c.ask(&m.Ask)
	m.Body.code(c)
}

// Fetch asks for so many bytes of a request's body.
type Fetch struct{ ID, From, Size int }

func (*Fetch) tag() tag { return tagFetch }

func (m *Fetch) code(c *Coder) {
	c.count(&m.ID)
	c.size(&m.From)
	c.size(&m.Size)
}

// Piece says that its frame has a payload, with the next bytes of some data.
type Piece struct{ ID, Size int }

func (m *Piece) code(c *Coder) {
	c.count(&m.ID)
	codeInt(c, &m.Size, 1, PieceBytes)
}

// BodyPiece is a piece of what a Fetch has asked for.
type BodyPiece struct{ Piece }

func (*BodyPiece) tag() tag { return tagBodyPiece }

// AnswerPiece is a piece of the answer of a Reply.
type AnswerPiece struct{ Piece }

func (*AnswerPiece) tag() tag { return tagAnswerPiece }

// Reply says that a request has succeeded.
type Reply struct {
	ID     int
	Answer Data
}

func (*Reply) tag() tag { return tagReply }

func (m *Reply) code(c *Coder) {
	c.count(&m.ID)
	m.Answer.code(c)
}

// EncodedError is a result of backend.EncodeError.
type EncodedError = string

// Failure says that a request has failed.
type Failure struct {
	ID    int
	Cause EncodedError
}

func (*Failure) tag() tag { return tagFailure }

func (m *Failure) code(c *Coder) {
	c.count(&m.ID)
	c.text(&m.Cause)
}

// Ping asks a rank that has been silent for a sign of life.
type Ping struct{}

func (*Ping) tag() tag    { return tagPing }
func (*Ping) code(*Coder) {}

// Pong is that sign.
type Pong struct{}

func (*Pong) tag() tag    { return tagPong }
func (*Pong) code(*Coder) {}

// Introduction tells a rank, through the hub, that another has begun to talk to it.
type Introduction struct{ From, To int }

func (*Introduction) tag() tag { return tagIntroduction }

func (m *Introduction) code(c *Coder) {
	c.count(&m.From)
	c.count(&m.To)
}

// LastRound tells the servers that some worker takes part in no round after this one.
type LastRound struct {
	Serial int
	Cause  EncodedError
}

func (*LastRound) tag() tag { return tagLastRound }

func (m *LastRound) code(c *Coder) {
	c.count(&m.Serial)
	c.text(&m.Cause)
}

// Finished tells the servers that a worker has had all its replies, and makes no more requests.
type Finished struct{ Rank int }

func (*Finished) tag() tag        { return tagFinished }
func (m *Finished) code(c *Coder) { c.count(&m.Rank) }

// Loss is how the hub tells the others of a rank that has died.
type Loss struct {
	Rank  int
	Cause EncodedError
}

func (*Loss) tag() tag { return tagLoss }

func (m *Loss) code(c *Coder) {
	c.count(&m.Rank)
	c.text(&m.Cause)
}

// Stall tells a rank that some other has noticed a stall, so that it writes a flight record too.
type Stall struct{ Reason string }

func (*Stall) tag() tag        { return tagStall }
func (m *Stall) code(c *Coder) { c.text(&m.Reason) }
