package staging

import (
	"context"
	"runtime"

	"github.com/varflow/varflow/internal/data/kernel"
	"github.com/varflow/varflow/tensor"
	"github.com/varflow/varflow/vars"
)

// Copy overwrites dst with src, which has as many bytes. They may overlap, and differ in dtype.
func Copy(ctx context.Context, dst, src tensor.Buffer) error {
	switch {
	case !dst.OnDevice() && !src.OnDevice():
		copy(dst.Bytes(), src.Bytes())
		return nil
	case Shifted(dst, src):
		return copyShifted(ctx, As(tensor.U8, dst), As(tensor.U8, src))
	}
	var b Batch
	b.Copy(dst, src)
	return b.Flush(ctx)
}

// copyShifted goes through the host, since a device copies only between ranges that are apart. It starts at the end from
// which no piece is overwritten before it has been read.
func copyShifted(ctx context.Context, dst, src tensor.Buffer) error {
	count := (src.Len() + PieceBytes - 1) / PieceBytes
	dstAhead, _ := distance(src, dst)
	return Rounds(ctx, count,
		func(round int) []Operand {
			if dstAhead > 0 {
				round = count - 1 - round
			}
			return []Operand{Through(dst, src).slice(round*PieceBytes, min((round+1)*PieceBytes, src.Len()))}
		},
		func(int, []tensor.Buffer) error { return nil })
}

// Convert is kernel.Convert, with the same bits.
func Convert(ctx context.Context, dst, src tensor.Buffer, factor float64) error {
	var b Batch
	b.Convert(dst, src, factor)
	return b.Flush(ctx)
}

// Clear overwrites b with zero bytes.
func Clear(ctx context.Context, b tensor.Buffer) error {
	if !b.OnDevice() {
		clear(b.Bytes())
		return nil
	}
	return repeat(ctx, "clear", b, func(seed []byte) { clear(seed) })
}

// Fill is kernel.Fill: it overwrites every element of b with value.
func Fill(ctx context.Context, b tensor.Buffer, value float64) error {
	if !b.OnDevice() {
		kernel.Fill(b, value)
		return nil
	}
	return repeat(ctx, "fill", b, func(seed []byte) { kernel.Fill(tensor.BufferOfBytes(b.DType(), seed), value) })
}

// repeat overwrites a device buffer with copies of the whole elements that fill writes. name is for a trace.
func repeat(ctx context.Context, name string, b tensor.Buffer, fill func(seed []byte)) error {
	if b.Len() == 0 {
		return nil
	}
	copier, err := DeviceOf(b).OpenCopier()
	if err != nil {
		return err
	}
	defer copier.Close()
	bytes := As(tensor.U8, b)
	seed, err := copier.TakePageLocked(min(bytes.Len(), seedBytes))
	if err != nil {
		return err
	}
	defer copier.ReturnPageLocked(seed)

	// Only the first elements come from the host. The device then doubles them.
	written := min(bytes.Len(), seedBytes)
	fill(seed[:written])
	err = copier.Upload(bytes.Slice(0, written), seed[:written])
	for err == nil && written < bytes.Len() {
		n := min(written, bytes.Len()-written)
		err = copier.Copy(bytes.Slice(written, written+n), bytes.Slice(0, n))
		written += n
	}
	defer runtime.KeepAlive(b) // The memory of a buffer that the collector finds may be given to another.
	return finish(ctx, copier, name, err)
}

// seedBytes is the most that Clear and Fill upload.
const seedBytes = 256 << 10

// finish waits for the copies so far, even if one could not be started. That one's error comes first.
func finish(ctx context.Context, copier Copier, name string, startErr error) error {
	err := copier.Record(ctx, name)()
	if startErr != nil {
		return startErr
	}
	return err
}

// ToHost returns b itself if it is on the host. Otherwise it prepares b, and returns a copy in ordinary memory.
func ToHost(ctx context.Context, b tensor.Buffer) (tensor.Buffer, error) {
	if !b.OnDevice() {
		return b, nil
	}
	if err := Prepare(b); err != nil {
		return tensor.Buffer{}, err
	}
	host := tensor.NewBuffer(b.DType(), b.Len())
	return host, Copy(ctx, host, b)
}

// TensorToHost is [ToHost] for a tensor. A copy has the same shape, and a variable of its own.
func TensorToHost(ctx context.Context, t *tensor.Tensor) (*tensor.Tensor, error) {
	if !t.OnDevice() {
		return t, nil
	}
	host, err := ToHost(ctx, t.Buffer())
	if err != nil {
		return nil, err
	}
	return tensor.On(new(vars.Var), host).Reshape(t.Shape()...), nil
}
