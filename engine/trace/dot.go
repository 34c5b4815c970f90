package trace

import (
	"errors"
	"io"
	"strings"

	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/encoding"
	"gonum.org/v1/gonum/graph/encoding/dot"
	"gonum.org/v1/gonum/graph/simple"

	"github.com/varflow/varflow/engine"
)

// WriteDOT writes the graph of the ops for Graphviz. An op that failed is red and shows its cause, the ops that it
// skipped are orange, and the edges along which its error spread are red. Long names and causes are wrapped, and very
// long ones lose their middle. [Trace.WriteJSON] has them whole.
func (t *Trace) WriteDOT(w io.Writer) error {
	g := simple.NewDirectedGraph()
	for i := range t.Events {
		to := node{&t.Events[i]}
		g.AddNode(to)
		for j := range t.predecessors(i) {
			g.SetEdge(edge{simple.Edge{F: node{&t.Events[j]}, T: to}})
		}
	}
	text, err := dot.Marshal(g, "ops", "", "\t")
	if err == nil {
		_, err = w.Write(append(text, '\n'))
	}
	return err
}

type node struct{ event *engine.Event }

func (n node) ID() int64 { return int64(n.event.ID) }

func (n node) Attributes() []encoding.Attribute {
	text, fill := fit(label(n.event), nameLines), "white"
	if isOrigin(n.event) {
		cause, _, _ := strings.Cut(n.event.Err.Error(), "\n")
		text, fill = text+"\n"+fit(cause, causeLines), "tomato"
	} else if n.event.Outcome == engine.Skipped {
		fill = "orange"
	}
	return []encoding.Attribute{
		{Key: "label", Value: quote(text)}, {Key: "shape", Value: "box"},
		{Key: "style", Value: "filled"}, {Key: "fillcolor", Value: fill},
	}
}

type edge struct{ simple.Edge }

func (e edge) Attributes() []encoding.Attribute {
	if from, to := eventOf(e.F), eventOf(e.T); to.Outcome == engine.Skipped && errors.Is(to.Err, from.Err) {
		return []encoding.Attribute{{Key: "color", Value: "red"}}
	}
	return nil
}

func eventOf(n graph.Node) *engine.Event { return n.(node).event }
