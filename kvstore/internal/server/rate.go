package server

import (
	"errors"
	"sync"

	"github.com/varflow/varflow/internal/data/stepper"
	"github.com/varflow/varflow/kvstore/internal/protocol"
	"github.com/varflow/varflow/tensor"
)

// rate is the last learning rate that the updater has taken through the store.
type rate struct {
	mu    sync.Mutex
	value float64
	isSet bool
}

func (s *Server) setRate(ask *protocol.SetRate) error {
	updater, ok := s.cfg.Updater.(interface{ SetLearningRate(float64) error })
	if !ok && ask.Optional {
		return nil
	}
	if !ok {
		return errors.New("the updater has no learning rate")
	}
	s.rate.mu.Lock()
	defer s.rate.mu.Unlock()
	if err := updater.SetLearningRate(ask.Rate); err != nil {
		return err
	}
	s.rate.value, s.rate.isSet = ask.Rate, true
	return nil
}

// currentRate asks an optimizer of package optim itself, since that may have been given a rate without the store.
func (s *Server) currentRate() (value float64, isSet bool) {
	if optimizer, ok := s.cfg.Updater.(stepper.Holder); ok {
		value, isSet = stepper.Of(optimizer).Rate.Current()
	}
	if isSet {
		return value, true
	}
	s.rate.mu.Lock()
	defer s.rate.mu.Unlock()
	return s.rate.value, s.rate.isSet
}

func (s *Server) encodedRate() []byte {
	value, isSet := s.currentRate()
	if !isSet {
		return nil
	}
	return tensor.BufferOf([]float64{value}).Bytes()
}
