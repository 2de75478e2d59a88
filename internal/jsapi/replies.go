package jsapi

// Reply opens every answer of the API.
type Reply struct {
	Type  string `json:"type"`
	Error *Error `json:"error,omitempty"`
}

// ReplyOf returns the opening of an answer of the given kind, such as "stream_create".
func ReplyOf(kind string) Reply {
	return Reply{Type: "io.nats.jetstream.api.v1." + kind + "_response"}
}

// Page says which part of a listing an answer holds.
type Page struct {
	Total  int `json:"total"`
	Offset int `json:"offset"`
	Limit  int `json:"limit"`
}

// Paginate returns at most limit items from offset on. Any offset is in range.
func Paginate[T any](items []T, offset, limit int) ([]T, Page) {
	offset = min(max(offset, 0), len(items))
	return items[offset:][:min(limit, len(items)-offset)], Page{len(items), offset, limit}
}

// PubAck answers a publish.
type PubAck struct {
	Error     *Error `json:"error,omitempty"`
	Stream    string `json:"stream"`
	Seq       uint64 `json:"seq"`
	Domain    string `json:"domain,omitempty"`
	Duplicate bool   `json:"duplicate,omitempty"`
	Value     string `json:"val,omitempty"`
	BatchID   string `json:"batch,omitempty"`
	BatchSize uint64 `json:"count,omitempty"`
}

// AccountInfo is an account's use of streams, and its limits.
type AccountInfo struct {
	Memory          uint64        `json:"memory"`
	Storage         uint64        `json:"storage"`
	ReservedMemory  uint64        `json:"reserved_memory"`
	ReservedStorage uint64        `json:"reserved_storage"`
	Streams         int           `json:"streams"`
	Consumers       int           `json:"consumers"`
	Limits          AccountLimits `json:"limits"`
	Domain          string        `json:"domain,omitempty"`
	API             APIStats      `json:"api"`
}

// AccountLimits are an account's quotas; -1 is no limit.
type AccountLimits struct {
	MaxMemory             int64 `json:"max_memory"`
	MaxStorage            int64 `json:"max_storage"`
	MaxStreams            int   `json:"max_streams"`
	MaxConsumers          int   `json:"max_consumers"`
	MaxAckPending         int   `json:"max_ack_pending"`
	MemoryMaxStreamBytes  int64 `json:"memory_max_stream_bytes"`
	StorageMaxStreamBytes int64 `json:"storage_max_stream_bytes"`
	MaxBytesRequired      bool  `json:"max_bytes_required"`
}

// APIStats counts API requests.
type APIStats struct {
	Level    int    `json:"level"`
	Total    uint64 `json:"total"`
	Errors   uint64 `json:"errors"`
	Inflight uint64 `json:"inflight,omitempty"`
}
