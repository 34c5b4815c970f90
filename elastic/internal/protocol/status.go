package protocol

// IsSpare tells whether the job has had a view, and the process is not in the latest.
func (m *Machine) IsSpare() bool { return m.role == outsider && m.known.view.Number > 0 }
