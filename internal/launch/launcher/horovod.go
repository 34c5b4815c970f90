package launcher

var horovodVariables = variables{Horovod, "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"}

// horovod is horovodrun without MPI. It names the host of its own server, which need not be that of any rank, so it gives
// a meeting point only to a job on one host. The server's port tells such jobs apart.
func horovod(env *environment) Place {
	p := horovodVariables.read(env)
	if p.Launcher == "" {
		return p
	}
	p.Job = env.text("HOROVOD_GLOO_RENDEZVOUS_PORT")
	if p.Job != "" && env.count("HOROVOD_LOCAL_SIZE") == p.Size {
		p.meetAt(loopback, portOf(p.Job))
	}
	return p
}
