package cli

import (
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
)

// logSink is where the log goes. Its file and settings can change while it is in use.
type logSink struct {
	level    slog.LevelVar
	settings atomic.Pointer[config.Log]

	mu   sync.Mutex
	file *os.File
}

func (s *logSink) logger(asJSON bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: &s.level, ReplaceAttr: s.adjust}
	if asJSON {
		return slog.New(slog.NewJSONHandler(s, options))
	}
	return slog.New(slog.NewTextHandler(s, options))
}

func (s *logSink) adjust(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) > 0 {
		return attr
	}
	settings := s.settings.Load()
	isTime := attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime
	switch {
	case isTime && !settings.Time:
		return slog.Attr{}
	case isTime && settings.UTC:
		return slog.Time(slog.TimeKey, attr.Value.Time().UTC())
	case attr.Key == slog.LevelKey && attr.Value.Equal(slog.AnyValue(broker.LevelTrace)):
		return slog.String(slog.LevelKey, "TRACE")
	}
	return attr
}

func (s *logSink) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.file.Write(line)
}

// open opens the log's file afresh. If that fails, the log goes on as it was.
func (s *logSink) open(settings config.Log) error {
	file, err := openLog(settings)
	if err == nil {
		s.use(file, settings)
	}
	return err
}

// prepare opens the log of a reloaded configuration, and returns what switches to it.
func (s *logSink) prepare(options *config.Options) (apply func(), err error) {
	file, err := openLog(options.Log)
	return func() { s.use(file, options.Log) }, err
}

// use takes on the settings and the file that was opened for them.
func (s *logSink) use(file *os.File, settings config.Log) {
	s.settings.Store(&settings)
	switch {
	case settings.Trace:
		s.level.Set(broker.LevelTrace)
	case settings.Debug:
		s.level.Set(slog.LevelDebug)
	default:
		s.level.Set(slog.LevelInfo)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	closeLog(s.file)
	s.file = file
}

func openLog(settings config.Log) (*os.File, error) {
	if settings.File == "" {
		return os.Stderr, nil
	}
	file, err := os.OpenFile(settings.File, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log: %w", err)
	}
	return file, nil
}

func closeLog(file *os.File) {
	if file != nil && file != os.Stderr {
		file.Close()
	}
}
