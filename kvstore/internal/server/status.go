package server

// Requests counts those that have come for its keys. While it stays the same, a wait for the workers is the same wait.
func (s *Server) Requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests
}
