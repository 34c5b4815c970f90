// Package driverkit has the cases of testutil.TestDeviceDriver. They return errors and need no testing.T, so that a test can show
// that they fail a broken driver.
package driverkit
