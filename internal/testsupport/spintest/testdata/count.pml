/* A model that takes a hundred steps, and has no error. */
byte count;

active proctype counter() {
end:
	do
	:: count < 100 -> count++
	od
}
