// Package jobsecret has what the two ends of a connection need to show each other that they have the job's secret, which never
// crosses the wire.
package jobsecret
