package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/varflow/varflow/device"
	_ "github.com/varflow/varflow/device/opencl"
)

// A driver runs its maker's code, which crashes or hangs when it is badly installed. That is just when doctor is needed, so
// each driver is asked in a process of its own, which gets this flag.
const listDevicesFlag = "list-devices"

// driverTimeout allows for a machine with many accelerators, which take seconds each to start.
const driverTimeout = 30 * time.Second

// devicePrefix begins each of doctor's lines on devices, and so tells them from whatever a driver prints.
const devicePrefix = "device "

func describeDevices(ctx context.Context, out io.Writer) {
	self, err := os.Executable()
	for _, driver := range slices.Sorted(maps.Keys(device.Drivers())) {
		if err != nil {
			printNoDevice(out, driver, err)
			continue
		}
		askDriver(ctx, out, driver, driverTimeout, self, "doctor", "--"+listDevicesFlag, driver)
	}
}

// askDriver runs a command that calls listDevices, and passes its lines on.
func askDriver(ctx context.Context, out io.Writer, driver string, timeout time.Duration, command ...string) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// A process that is stuck in the system's kernel does not die when it is killed, so its end is not waited for.
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	switch {
	case ctx.Err() != nil:
		printNoDevice(out, driver, fmt.Errorf("the driver has not answered in %v", timeout))
	case err != nil:
		firstLine, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		printNoDevice(out, driver, fmt.Errorf("the driver has crashed (%w): %s", err, firstLine))
	default:
		for line := range strings.Lines(stdout.String()) {
			if strings.HasPrefix(line, devicePrefix+driver) {
				fmt.Fprint(out, line)
			}
		}
	}
}

func listDevices(out io.Writer, name string) error {
	driver, ok := device.Drivers()[name]
	if !ok {
		return fmt.Errorf("no driver is named %q", name)
	}
	infos, err := driver.List()
	fmt.Fprintln(out) // The driver may have left a line unfinished.
	if err != nil {
		printNoDevice(out, name, err)
	}
	for number, info := range infos {
		fmt.Fprintf(out, "%s%s:%d\t%s, %s\n", devicePrefix, name, number, info.Model, humanize.IBytes(uint64(info.MemoryBytes)))
	}
	return nil
}

func printNoDevice(out io.Writer, driver string, reason error) {
	fmt.Fprintf(out, "%s%s\tnot available: %s\n", devicePrefix, driver, strings.ReplaceAll(reason.Error(), "\n", "; "))
}
