// Package anomaly holds what an engine with DetectAnomalies shares with variables and with the layers above it.
package anomaly
