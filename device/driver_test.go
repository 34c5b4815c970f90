package device_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varflow/varflow/device"
	"github.com/varflow/varflow/internal/testsupport/mockdevice"
)

var twoMocks = device.Driver{
	List: func() ([]device.Info, error) { return make([]device.Info, 2), nil },
	Open: func(int) (device.Accelerator, error) { return new(mockdevice.Accelerator), nil },
}

func init() {
	device.Register("mock", twoMocks)
	device.Register("broken", device.Driver{List: func() ([]device.Info, error) { return nil, errBoom }, Open: twoMocks.Open})
}

func TestOpenByName(t *testing.T) {
	for _, c := range []struct{ name, want string }{{"mock", "mock:0"}, {"mock:1", "mock:1"}, {" MOCK:01\n", "mock:1"}} {
		d, err := device.Open(c.name, device.Config{})
		require.NoError(t, err)
		assert.Equal(t, c.want, d.String())
		assert.NoError(t, d.Close())
	}
	for name, want := range map[string]string{
		"":        "want a driver",
		"mock:":   "want a driver",
		"mock:-1": "want a driver",
		"mock:a":  "want a driver",
		"mock:2":  "the driver has 2",
		"cuda":    `no such driver: import its package; this program has ["broken" "mock"`,
		"broken":  "device broken:0: boom",
	} {
		_, err := device.Open(name, device.Config{})
		assert.ErrorContains(t, err, want, name)
	}
	_, err := device.Open("mock", device.Config{MaxBytes: -1})
	assert.ErrorContains(t, err, "MaxBytes is -1")
}

func TestRegisterRefusesWhatOpenCouldNotUse(t *testing.T) {
	for _, name := range []string{"", "mock", "Upper", "a:b", "a b"} {
		assert.Panics(t, func() { device.Register(name, twoMocks) }, name)
	}
	assert.Panics(t, func() { device.Register("empty", device.Driver{}) })
}

func FuzzOpen(f *testing.F) {
	f.Add("mock:1")
	f.Add(" Mock ")
	f.Add("mock:99999999999999999999")
	f.Fuzz(func(t *testing.T, name string) {
		if d, err := device.Open(name, device.Config{}); err == nil {
			assert.Regexp(t, `^[a-z0-9]+:\d+$`, d.String())
			assert.NoError(t, d.Close())
		}
	})
}
