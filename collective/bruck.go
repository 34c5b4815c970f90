package collective

import "context"

// radix is the number of ranks that gather serves in one round. A round costs far more than a message in it does.
const radix = 8

// gather fills table with a block from each rank, in log n rounds (Bruck's algorithm). The table starts with this
// rank's block, which is there already, and wraps around.
func (g *Group) gather(ctx context.Context, table []byte, blockBytes int) error {
	for have := 1; have < g.size; have *= radix {
		for distance := have; distance < min(g.size, have*radix); distance += have {
			n := min(have, g.size-distance) * blockBytes
			g.send(g.neighbour(-distance), table[:n])
			g.recv(g.neighbour(distance), table[distance*blockBytes:][:n])
		}
		if err := g.exchange(ctx); err != nil {
			return err
		}
	}
	return nil
}

// block finds a rank's block in a table that gather has filled.
func (g *Group) block(table []byte, blockBytes, rank int) []byte {
	i := rank - g.rank
	if i < 0 {
		i += g.size
	}
	return table[i*blockBytes:][:blockBytes]
}
