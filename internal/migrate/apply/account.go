package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// CheckAccount refuses a login that leads to another account than the plan's. It passes on a server that
// asks for no login, which has only the one account, and on a server that does not say.
func CheckAccount(ctx context.Context, js jetstream.JetStream, v *plan.Vhost) error {
	ctx, cancel := context.WithTimeout(ctx, js.Options().DefaultTimeout)
	defer cancel()
	answer, err := js.Conn().RequestWithContext(ctx, "$SYS.REQ.USER.INFO", nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return nil
	} else if err != nil {
		return err
	}
	var info struct{ Data struct{ Account string } }
	if err := json.Unmarshal(answer.Data, &info); err != nil {
		return err
	}
	if account := info.Data.Account; account != "" && account != v.Account && (account != config.GlobalAccount || js.Conn().AuthRequired()) {
		return fmt.Errorf("this login leads to account %q, and the plan is for %q; log in to that one, or add --any-account", account, v.Account)
	}
	return nil
}
