// Package jobfolder is what varflow run and package elastic both know of a rendezvous that is a folder: how it is named,
// and the secret that it keeps for a job that has been given none.
package jobfolder
