package broker

import (
	"log/slog"

	"github.com/dotbus/dotbus/internal/wire"
)

// checkSchema needs the account's lock.
func (r *route) checkSchema() {
	r.undeclared = nil
	if schema := r.account.schema; schema != nil {
		declared, stem := schema.Declared.Has(r.subject)
		if r.stem = max(r.stem, stem); !declared {
			r.undeclared = schema
		}
	}
}

// admitUndeclared counts a message whose subject the schema lacks, and reports whether it may go on.
func (s *Session) admitUndeclared(b *Batch, r *route, m *Message) bool {
	s.broker.counters.undeclared.Add(1)
	if r.undeclared.Refuse {
		s.complain(b, wire.PublishDenied(m.Subject, refusedUndeclared))
		return false
	}
	if s.mayWarn(b) {
		s.log(slog.LevelWarn, "the schema does not declare this subject", "subject", string(m.Subject))
	}
	return true
}
