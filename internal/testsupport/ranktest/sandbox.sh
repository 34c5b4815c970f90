# Runs as the first process of new network, mount, UTS and PID namespaces, before the script that a test supplies.
set -eu

mount -t tmpfs tmpfs /run
ip link set lo up

# Names resolve only through the sandbox's own hosts file.
echo '127.0.0.1 localhost' >/run/hosts
printf 'passwd: files\ngroup: files\nhosts: files\n' >/run/nsswitch.conf
mount --bind /run/hosts /etc/hosts
mount --bind /run/nsswitch.conf /etc/nsswitch.conf

# add_host NAME ADDRESS/BITS BRIDGE makes a network namespace whose eth0 is plugged into a bridge.
add_host() {
	ip netns add "$1"
	ip link add "to-$1" type veth peer name eth0 netns "$1"
	ip link set "to-$1" master "$3" up
	ip -n "$1" address add "$2" dev eth0
	ip -n "$1" link set eth0 up
	ip -n "$1" link set lo up
}

