package logging

import (
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// OrStderr returns log, or if it is nil a logger that writes warnings and errors to standard error.
func OrStderr(log *zap.Logger) *zap.Logger {
	if log != nil {
		return log
	}
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zapcore.WarnLevel)).Named("varflow")
}
