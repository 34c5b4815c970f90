// The buffers of the drivers that move or multiply numbers.
#pragma once

#include <new>
#include <vector>

// OnPages starts each buffer on a page, as Go does with large ones. Where malloc puts them, a few bytes apart within their
// pages, a copy between two can take several times as long.
template <class T> struct OnPages {
	using value_type = T;
	static constexpr std::align_val_t page{4096};
	T* allocate(size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), page)); }
	void deallocate(T* p, size_t) { ::operator delete(p, page); }
	bool operator==(const OnPages&) const = default;
};

using Floats = std::vector<float, OnPages<float>>;
