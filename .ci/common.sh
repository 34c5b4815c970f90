# shellcheck shell=bash
# What the scripts of this folder share.

# Each release adds its commit at the end.
releases=(
	d664841ebce6375abf36beed4abbb25d75de52df
)

step() { printf '\n== %s (%ds)\n' "$1" "$SECONDS"; }

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

# expect PATTERN COMMAND... runs the command, and looks for the pattern in what it prints.
expect() {
	local output
	output=$("${@:2}" 2>&1) || fail "${*:2}: $output"
	grep -Eq -- "$1" <<<"$output" || fail "${*:2} does not print $1: $output"
}
