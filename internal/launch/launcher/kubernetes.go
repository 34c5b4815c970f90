package launcher

import (
	"cmp"
	"net"
	"strconv"
	"strings"
)

var kubernetesVariables = variables{launcher: Kubernetes, rank: "JOB_COMPLETION_INDEX", size: "VARFLOW_SIZE"}

// kubernetes is an indexed Job, whose pods are named after it and their index. Their names resolve only within their
// subdomain, which under a JobSet is not the Job's name.
func kubernetes(env *environment) Place {
	p := kubernetesVariables.read(env)
	if p.Launcher == "" {
		return p
	}
	pod, domain, _ := strings.Cut(env.text("HOSTNAME"), ".")
	job, ok := strings.CutSuffix(pod, "-"+strconv.Itoa(p.Rank))
	if !ok {
		return p
	}
	domain = cmp.Or(domain, domainOf(pod, env.file("/etc/hosts")), job)
	p.Job = job
	p.Address = net.JoinHostPort(job+"-0."+domain, strconv.Itoa(DefaultPort))
	return p
}

// domainOf finds a pod's full name in the hosts file, where the kubelet writes it, and returns all but its first label.
func domainOf(pod, hosts string) string {
	for line := range strings.Lines(hosts) {
		entry, _, _ := strings.Cut(line, "#")
		for name := range strings.FieldsSeq(entry) {
			if domain, ok := strings.CutPrefix(name, pod+"."); ok {
				return domain
			}
		}
	}
	return ""
}
