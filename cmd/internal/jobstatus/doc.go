// Package jobstatus is varflow status. It asks all processes of a job what they are doing (survey.go), works out who holds the
// others up (verdict.go, cycle.go), and puts that on one screen (text.go).
package jobstatus
