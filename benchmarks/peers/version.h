// Every driver answers --version with the name and version of its library, which compare.sh puts beside its flags.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

inline std::string dotted(int major, int minor, int patch) {
	return std::to_string(major) + "." + std::to_string(minor) + "." + std::to_string(patch);
}

// answer_version prints the version and exits, if the arguments ask for it.
inline void answer_version(int argc, char** argv, const std::string& version) {
	if (argc == 2 && std::string(argv[1]) == "--version") {
		std::puts(version.c_str());
		std::exit(0);
	}
}
