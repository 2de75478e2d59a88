package jetstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

type success struct {
	Success bool `json:"success"`
}

type createStreamReply struct {
	*jsapi.StreamInfo
	DidCreate bool `json:"did_create,omitempty"`
}

func createStream(r *request, in *jsapi.StreamRequest) (*createStreamReply, *jsapi.Error) {
	config := &in.StreamConfig
	if err := r.resolve(in); err != nil {
		return nil, err
	}
	result := catalog.Result{Stream: r.entry(), Conflict: true}
	if result.Stream == nil {
		if err := cmp.Or(config.CheckCreate(), r.mayConfigure(config, nil)); err != nil {
			return nil, err
		}
		result = r.create(config, false)
	}
	switch {
	case result.Err != nil:
		return nil, result.Err
	case result.Conflict && result.Stream.Restoring:
		return nil, errBeingRestored
	case result.Conflict && !result.Stream.Config.Equal(config):
		return nil, jsapi.ErrStreamNameInUse
	case !result.Conflict:
		r.account.announceStream("CREATED", "create", r.stream)
	}
	info, err := r.describe()
	return &createStreamReply{info, !result.Conflict}, err
}

// create adds the stream to the catalog.
func (r *request) create(config *jsapi.StreamConfig, restoring bool) catalog.Result {
	entry := catalog.Stream{ID: replica.NewGroupID(), Account: r.account.name, Config: config, Created: time.Now().UTC(), Restoring: restoring}
	return r.service.propose(&catalog.Command{Op: catalog.Create, Stream: entry, Quota: r.quota(config.Storage)})
}

func updateStream(r *request, in *jsapi.StreamRequest) (*jsapi.StreamInfo, *jsapi.Error) {
	config := &in.StreamConfig
	if err := r.resolve(in); err != nil {
		return nil, err
	}
	// The change is checked against one version, and again if another got in first.
	result := catalog.Result{Stream: r.entry(), Conflict: true}
	for result.Conflict {
		old := result.Stream
		if old == nil || old.Restoring {
			return nil, jsapi.ErrStreamNotFound
		}
		if err := cmp.Or(config.CheckUpdate(old.Config), r.mayConfigure(config, old.Config)); err != nil {
			return nil, err
		}
		change := catalog.Stream{ID: old.ID, Version: old.Version, Config: config}
		if h := r.service.byID(old.ID); h != nil && r.service.clustered() && h.group.Leader() != "" {
			change.Nodes = []string{h.group.Leader()} // with fewer replicas, this one stays
		}
		result = r.service.propose(&catalog.Command{Op: catalog.Update, Stream: change, Quota: r.quota(config.Storage)})
	}
	if result.Err != nil {
		return nil, result.Err
	}
	r.account.announceStream("UPDATED", "modify", r.stream)
	return r.describe()
}

// resolve completes and checks the config of a create or an update.
func (r *request) resolve(in *jsapi.StreamRequest) *jsapi.Error {
	config, quota := &in.StreamConfig, r.account.quota()
	if config.Name = cmp.Or(config.Name, r.stream); config.Name != r.stream {
		return jsapi.ErrStreamNameMismatch
	}
	if err := config.Resolve(r.service.limits(r.account), in.Pedantic); err != nil {
		return err
	}
	largest := quota.StoreMaxStreamBytes
	if config.Storage == jsapi.MemoryStorage {
		largest = quota.MemoryMaxStreamBytes
	}
	switch {
	case config.Replicas > 1 && !r.service.clustered():
		return jsapi.ErrReplicasNeedCluster
	case config.MaxBytes <= 0 && quota.MaxBytesRequired:
		return jsapi.ErrMaxBytesRequired
	case largest > 0 && config.MaxBytes > largest:
		return jsapi.ErrMaxStreamBytes
	case quota.MaxConsumers > 0 && config.MaxConsumers > quota.MaxConsumers:
		return jsapi.ErrMaxConsumers
	}
	return r.checkOrigins(in)
}

func (r *request) quota(kind jsapi.Storage) catalog.Quota {
	return catalog.Quota{
		Streams: r.account.quota().MaxStreams,
		Account: r.account.usage[kind].limit.Load(),
		Node:    r.service.usage[kind].limit.Load(),
	}
}

// entry returns what the catalog has under the request's stream name, or nil.
func (r *request) entry() *catalog.Stream {
	return readCatalog(r.service, func(c *catalog.State) *catalog.Stream { return c.Stream(r.account.name, r.stream) })
}

// describe returns the info of a stream that the request has just made or changed.
func (r *request) describe() (*jsapi.StreamInfo, *jsapi.Error) {
	r.service.reconcile() // another request may have made it a moment ago
	h := r.account.stream([]byte(r.stream))
	if h == nil {
		return nil, jsapi.ErrStreamNotFound
	}
	if !r.service.clustered() {
		if err := h.awaitLeader(); err != nil {
			return nil, err
		}
	}
	info, err := r.service.remote.describe.atLeader(h.group, h.group.ID())
	if err == errNotLeader {
		err = h.noLeader()
	}
	return info, err
}

func deleteStream(r *request, _ *noBody) (success, *jsapi.Error) {
	entry := r.entry()
	if entry == nil {
		return success{}, jsapi.ErrStreamNotFound
	}
	if err := r.service.propose(&catalog.Command{Op: catalog.Delete, Stream: catalog.Stream{ID: entry.ID}}).Err; err != nil {
		return success{}, err
	}
	r.account.announceStream("DELETED", "delete", r.stream)
	return success{true}, nil
}

func (h *hosted) info() *jsapi.StreamInfo {
	info := h.infoOf(h.lock())
	h.unlock()
	h.describeFeeds(info)
	return info
}

// infoOf needs the state lock.
func (h *hosted) infoOf(st *stream.State) *jsapi.StreamInfo {
	entry := h.setup.Load()
	return &jsapi.StreamInfo{
		Config: *entry.Config, Created: entry.Created, State: st.Info(), Domain: h.service.domain,
		Cluster: h.clusterInfo(), Timestamp: time.Now().UTC(),
	}
}

type streamInfoReply struct {
	jsapi.Page
	*jsapi.StreamInfo
}

// maxDeletedDetails bounds the list of deleted sequences; num_deleted is always exact.
const maxDeletedDetails = 100_000

func streamInfo(r *request, in *jsapi.StreamInfoRequest) (*streamInfoReply, *jsapi.Error) {
	if err := checkFilter(in.SubjectsFilter); err != nil {
		return nil, err
	}
	if in.SubjectsFilter != "" { // a subject is part of its message, as a key is
		if err := r.reader().MayRead(r.host.setup.Load().Holds, []string{in.SubjectsFilter}); err != nil {
			return nil, err
		}
	}
	st := r.host.lock()
	reply := &streamInfoReply{StreamInfo: r.host.infoOf(st)}
	if in.DeletedDetails {
		reply.State.Deleted = st.Deleted(maxDeletedDetails)
	}
	if in.SubjectsFilter != "" {
		reply.State.Subjects, reply.Page = st.Subjects(in.SubjectsFilter, in.Offset, jsapi.SubjectsPage)
	}
	r.host.unlock()
	r.host.describeFeeds(reply.StreamInfo)
	return reply, nil
}

// checkFilter refuses a filter that is given and is not a pattern.
func checkFilter(filter string) *jsapi.Error {
	if err := subject.CheckPattern(filter); err != nil && filter != "" {
		return jsapi.ErrBadRequest.Withf(": filter %.200q: %v", filter, err)
	}
	return nil
}

type streamNamesReply struct {
	jsapi.Page
	Streams []string `json:"streams"`
}

func (r *request) pageOfStreams(in *jsapi.ListRequest, limit int) ([]string, jsapi.Page, *jsapi.Error) {
	if err := checkFilter(in.Subject); err != nil {
		return nil, jsapi.Page{}, err
	}
	names := readCatalog(r.service, func(c *catalog.State) []string { return c.Names(r.account.name, in.Subject) })
	names, page := jsapi.Paginate(names, in.Offset, limit)
	return slices.Clip(names), page, nil
}

func streamNames(r *request, in *jsapi.ListRequest) (streamNamesReply, *jsapi.Error) {
	names, page, err := r.pageOfStreams(in, jsapi.NamesPage)
	return streamNamesReply{page, names}, err
}

type streamListReply struct {
	jsapi.Page
	Streams []*jsapi.StreamInfo `json:"streams"`
	Missing []string            `json:"missing,omitempty"`
}

func streamList(r *request, in *jsapi.ListRequest) (streamListReply, *jsapi.Error) {
	names, page, err := r.pageOfStreams(in, jsapi.InfosPage)
	reply := streamListReply{Page: page, Streams: []*jsapi.StreamInfo{}}
	infos := r.account.infos(names)
	for _, name := range names {
		if info := infos[name]; info != nil {
			reply.Streams = append(reply.Streams, info)
		} else {
			reply.Missing = append(reply.Missing, name)
		}
	}
	return reply, err
}

type purgeReply struct {
	success
	Purged uint64 `json:"purged"`
}

func purgeStream(r *request, in *jsapi.PurgeRequest) (purgeReply, *jsapi.Error) {
	if in.Seq > 0 && in.Keep > 0 {
		return purgeReply{}, jsapi.ErrBadRequest
	}
	if err := checkFilter(in.Filter); err != nil {
		return purgeReply{}, err
	}
	purged, err := r.host.purge(*in)
	return purgeReply{success{true}, purged}, err
}

// purge goes in steps if it is a long one. A crash may then leave its oldest messages removed and the rest not.
func (h *hosted) purge(r jsapi.PurgeRequest) (purged uint64, err *jsapi.Error) {
	if err := h.settle(); err != nil {
		return 0, err
	}
	end, long := h.lock().LongPurge(r)
	h.unlock()
	if long {
		for from := uint64(1); from < end; {
			step := h.commit(func(b *stream.Batch) { b.PurgeStep(r.Filter, from, end) })
			if step.Err != nil {
				return purged, step.Err
			}
			purged, from = purged+step.Count, step.Seq
		}
		r.Seq, r.Keep = end, 0 // nothing is left for it, but it is what has the space given back
	}
	last := h.commit(func(b *stream.Batch) { b.Purge(r) })
	return purged + last.Count, last.Err
}

func deleteMessage(r *request, in *jsapi.MsgDeleteRequest) (success, *jsapi.Error) {
	if in.Seq == 0 {
		return success{}, jsapi.ErrBadRequest
	}
	return success{true}, r.host.commit(func(b *stream.Batch) { b.DeleteMsg(in.Seq, !in.NoErase) }).Err
}
