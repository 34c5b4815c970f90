# Starts a Slurm of two nodes, on the hosts n01 and n02, in a sandbox that is then its login node.
# If NODES_HAVE_ALIASES is set, the nodes are called node1 and node2, which no name service knows.

dir=/run/slurm
mkdir -p $dir/state /run/munge
hostname login
printf '10.77.0.254 login\n10.77.0.1 n01\n10.77.0.2 n02\n' >>/etc/hosts
ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up

node=n0
[ -z "${NODES_HAVE_ALIASES:-}" ] || node=node

# The nodes claim more CPUs than they have, so that the jobs of a test need not queue.
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmdPidFile=$dir/%n.pid
TmpFS=$dir/spool-%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
LaunchParameters=use_interactive_step
MpiDefault=none
ReturnToService=2
KillWait=2
NodeName=${node}1 NodeHostname=n01 NodeAddr=10.77.0.1 CPUs=64
NodeName=${node}2 NodeHostname=n02 NodeAddr=10.77.0.2 CPUs=64
PartitionName=all Nodes=ALL Default=YES
END
# No plugin uses control groups, but slurmd does not start unless a version is chosen.
echo CgroupPlugin=cgroup/v1 >"$(dirname "$SLURM_CONF")/cgroup.conf"

head -c 128 /dev/urandom >$dir/key
chmod 600 $dir/key
munged --force --key-file $dir/key --log-file $dir/munge.log --seed-file $dir/seed
slurmctld -L $dir/controller.log

for i in 1 2; do
	mkdir $dir/spool-$node$i
	add_host n0$i 10.77.0.$i/24 switch
	nsenter --net=/run/netns/n0$i unshare --mount --uts --ipc \
		sh -ec "hostname n0$i; mount -t tmpfs tmpfs /dev/shm; slurmd -L $dir/n0$i.log"
done

# Slurm has no command that waits for its nodes.
for _ in $(seq 600); do
	idle=$(sinfo --noheader --states=idle --format=%D)
	[ "$idle" != 2 ] || break
	sleep 0.1
done
if [ "$idle" != 2 ]; then
	tail $dir/*.log
	exit 1
fi
