package jetstream

import (
	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
)

type purgeAccountReply struct {
	Initiated bool `json:"initiated"`
}

// purgeAccount deletes all the streams of the account that the subject names. That
// account need not exist: this is how the streams of one that was removed are let go.
func purgeAccount(r *request, _ *noBody) (purgeAccountReply, *jsapi.Error) {
	if r.tail == "" {
		return purgeAccountReply{}, jsapi.ErrBadRequest.Withf(": no account is named")
	}
	doomed := readCatalog(r.service, func(c *catalog.State) (ids []uint64) {
		for entry := range c.All() {
			if entry.Account == r.tail {
				ids = append(ids, entry.ID)
			}
		}
		return ids
	})
	for _, id := range doomed {
		if err := r.service.propose(&catalog.Command{Op: catalog.Delete, Stream: catalog.Stream{ID: id}}).Err; err != nil && !err.Is(jsapi.ErrStreamNotFound) {
			return purgeAccountReply{}, err
		}
	}
	return purgeAccountReply{true}, nil
}
