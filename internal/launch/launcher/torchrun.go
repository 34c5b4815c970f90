package launcher

import (
	"math"
)

var torchrunVariables = variables{Torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK"}

func torchrun(env *environment) Place {
	p := torchrunVariables.read(env)
	if p.Launcher == "" {
		return p
	}
	p.Job = env.text("TORCHELASTIC_RUN_ID")

	port := DefaultPort
	if env.has("MASTER_PORT") {
		// torchrun's own agent may be listening at MASTER_PORT.
		port = env.number("MASTER_PORT", 1, math.MaxUint16-1) + 1
	}
	if env.count("LOCAL_WORLD_SIZE") == p.Size {
		p.meetAt(loopback, port)
	} else if env.has("MASTER_ADDR") {
		p.meetAt(withoutBrackets(env.text("MASTER_ADDR")), port)
	}
	return p
}
