// Package opencltest gives tests an OpenCL device. Where there is none they skip, unless VARFLOW_TEST_OPENCL is set.
package opencltest
