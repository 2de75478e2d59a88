package jsapi

import "fmt"

// Error is a refusal as the API reports it. Clients tell refusals apart by
// ErrCode, and some by Description, so both are part of the protocol.
type Error struct {
	Code        int    `json:"code"`
	ErrCode     int    `json:"err_code,omitempty"`
	Description string `json:"description,omitempty"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%d)", e.Description, e.ErrCode) }

// Is reports whether target is the same kind of refusal, whatever its details.
func (e *Error) Is(target error) bool {
	other, ok := target.(*Error)
	return ok && other.ErrCode == e.ErrCode
}

// Withf returns a copy of e whose description goes on with the given detail.
// The descriptions below that are empty or end in a space are meant for it.
func (e *Error) Withf(format string, args ...any) *Error {
	return &Error{e.Code, e.ErrCode, e.Description + fmt.Sprintf(format, args...)}
}

// Requests, accounts and resources.
var (
	ErrBadRequest            = &Error{400, 10003, "bad request"}
	ErrInvalidJSON           = &Error{400, 10025, "invalid JSON: "}
	ErrPayloadNotEmpty       = &Error{400, 10038, "expected an empty request payload"}
	ErrPedantic              = &Error{400, 10157, "pedantic mode: "}
	ErrAPILevel              = &Error{412, 10185, "JetStream minimum api level required"}
	ErrTooManyRequests       = &Error{429, 10167, "too many requests"}
	ErrPermission            = &Error{403, 19001, "permissions violation for "} // dotbus's own codes start at 19001
	ErrNotEnabledForAccount  = &Error{503, 10039, "JetStream not enabled for account"}
	ErrAccountLimits         = &Error{400, 10002, "resource limits exceeded for account"}
	ErrInsufficientResources = &Error{503, 10023, "insufficient resources"}
	ErrInsufficientMemory    = &Error{500, 10028, "insufficient memory resources available"}
	ErrInsufficientStorage   = &Error{500, 10047, "insufficient storage resources available"}
	ErrMaxStreams            = &Error{400, 10027, "maximum number of streams reached"}
	ErrMaxConsumers          = &Error{400, 10026, "maximum consumers limit reached"}
	ErrMaxBytesRequired      = &Error{400, 10113, "account requires a stream config to have max bytes set"}
	ErrMaxStreamBytes        = &Error{400, 10122, "stream max bytes exceeds account limit max stream bytes"}
)

// Clusters.
var (
	ErrUnavailable         = &Error{503, 10008, "JetStream system temporarily unavailable"}
	ErrNoPlacement         = &Error{400, 10005, ""}
	ErrClusterRequired     = &Error{503, 10010, "JetStream clustering support required"}
	ErrReplicasNeedCluster = &Error{500, 10074, "replicas > 1 not supported in non-clustered mode"}
	ErrPeerNotMember       = &Error{400, 10040, "peer not a member"}
	ErrServerNotMember     = &Error{400, 10044, "server is not a member of the cluster"}
	ErrPeerRemap           = &Error{503, 10075, "peer remap failed"}
	ErrNoMove              = &Error{400, 10129, "stream move not in progress"}
	ErrRescue              = &Error{400, 10224, "JetStream system rescue not applied: "}
)

// Streams.
var (
	ErrStreamNotFound     = &Error{404, 10059, "stream not found"}
	ErrStreamNameInUse    = &Error{400, 10058, "stream name already in use with a different configuration"}
	ErrStreamNameMismatch = &Error{400, 10056, "stream name in subject does not match request"}
	ErrStreamNamePath     = &Error{400, 10128, "Stream name can not contain path separators"}
	ErrStreamConfig       = &Error{500, 10052, ""}
	ErrSubjectsOverlap    = &Error{400, 10065, "subjects overlap with an existing stream"}
	ErrReplicasNegative   = &Error{400, 10133, "replicas count cannot be negative"}
	ErrStreamCreate       = &Error{500, 10049, ""}
	ErrStream             = &Error{500, 10051, ""}
	ErrSealed             = &Error{400, 10109, "invalid operation on sealed stream"}
	ErrPurge              = &Error{500, 10110, ""}
	ErrMsgDelete          = &Error{500, 10057, ""}
	ErrMsgNotFound        = &Error{404, 10037, "no message found"}
	ErrSeqNotFound        = &Error{400, 10043, ""}
	ErrTransformSource    = &Error{400, 10155, "stream transform source: "}
	ErrTransformDest      = &Error{400, 10156, "stream transform: "}
	ErrSnapshotSubject    = &Error{400, 10015, "deliver subject not valid"}
	ErrRestore            = &Error{500, 10062, "restore failed: "}
	ErrRestoreNameInUse   = &Error{400, 10130, "stream name already in use, cannot restore"}
)

// Mirrors and sources.
var (
	ErrMirrorWithSources         = &Error{400, 10031, "stream mirrors can not also contain other sources"}
	ErrMirrorSeqAndTime          = &Error{400, 10032, "stream mirrors can not have both start seq and start time configured"}
	ErrMirrorWithSubjects        = &Error{400, 10034, "stream mirrors can not contain subjects"}
	ErrMirrorUpdate              = &Error{400, 10055, "stream mirror configuration can not be updated"}
	ErrMirrorName                = &Error{400, 10142, "mirrored stream name is invalid"}
	ErrMirrorFirstSeq            = &Error{400, 10143, "stream mirrors can not have first sequence configured"}
	ErrMirrorFilterAndTransforms = &Error{400, 10150, "mirror with multiple subject transforms cannot also have a single subject filter"}
	ErrMirrorTransformSource     = &Error{400, 10151, "mirror transform source: "}
	ErrMirrorFiltersOverlap      = &Error{400, 10152, "mirror subject filters can not overlap"}
	ErrMirrorTransformDest       = &Error{400, 10154, "mirror transform: "}
	ErrMirrorCounters            = &Error{400, 10173, "stream mirrors can not also calculate counters"}
	ErrMirrorSchedules           = &Error{400, 10186, "stream mirrors can not also schedule messages"}
	ErrMirrorAtomic              = &Error{400, 10198, "stream mirrors can not also use atomic publishing"}
	ErrMirrorBatched             = &Error{400, 10209, "stream mirrors can not also use batch publishing"}
	ErrMirrorConsumer            = &Error{400, 10213, "stream mirror consumer config is invalid"}
	ErrSourceDuplicate           = &Error{400, 10140, "duplicate source configuration detected"}
	ErrSourceName                = &Error{400, 10141, "sourced stream name is invalid"}
	ErrSourceFilterAndTransforms = &Error{400, 10144, "source with multiple subject transforms cannot also have a single subject filter"}
	ErrSourceTransformSource     = &Error{400, 10145, "source transform source: "}
	ErrSourceTransformDest       = &Error{400, 10146, "source transform: "}
	ErrSourceFiltersOverlap      = &Error{400, 10147, "source filters can not overlap"}
	ErrSourceSchedules           = &Error{400, 10187, "stream source can not also schedule messages"}
	ErrSourceConsumer            = &Error{400, 10215, "stream source consumer config is invalid"}
	ErrMirrorMsgSize             = &Error{400, 10030, "stream mirror must have max message size >= source"}
	ErrSourceMsgSize             = &Error{400, 10046, "stream source must have max message size >= target"}
	ErrMirrorSetup               = &Error{500, 10029, ""}
	ErrSourceSetup               = &Error{500, 10045, ""}
	ErrDirectNeedsLimits         = &Error{400, 19059, "a direct consumer would remove messages that never arrive: it needs a stream with limits retention"}
	ErrExternalDeliverOverlap    = &Error{400, 10022, "stream external delivery prefix "}
	ErrExternalDeliverWildcard   = &Error{400, 10024, "stream external delivery prefix must not contain wildcards"}
)

// Publishes.
var (
	ErrStoreFailed               = &Error{503, 10077, ""}
	ErrMsgTooLarge               = &Error{400, 10054, "message size exceeds maximum allowed"}
	ErrHeaderTooLarge            = &Error{400, 10097, "header size exceeds maximum allowed of 64k"}
	ErrWrongStream               = &Error{400, 10060, "expected stream does not match"}
	ErrWrongLastMsgID            = &Error{400, 10070, "wrong last msg ID: "}
	ErrWrongLastSeq              = &Error{400, 10071, "wrong last sequence: "}
	ErrLastSeqInFlight           = &Error{400, 10164, "wrong last sequence"}
	ErrExpectedSubjectSeqMissing = &Error{400, 10193, "missing sequence for expected last sequence per subject"}
	ErrRollup                    = &Error{500, 10111, ""}
	ErrTTLInvalid                = &Error{400, 10165, "invalid per-message TTL"}
	ErrTTLDisabled               = &Error{400, 10166, "per-message TTL is disabled"}
	ErrCounterDisabled           = &Error{400, 10168, "message counters is disabled"}
	ErrCounterIncrMissing        = &Error{400, 10169, "message counter increment is missing"}
	ErrCounterPayload            = &Error{400, 10170, "message counter has payload"}
	ErrCounterIncrInvalid        = &Error{400, 10171, "message counter increment is invalid"}
	ErrCounterBroken             = &Error{400, 10172, "message counter is broken"}
	ErrAtomicDisabled            = &Error{400, 10174, "atomic publish is disabled"}
	ErrAtomicSeqMissing          = &Error{400, 10175, "atomic publish sequence is missing"}
	ErrAtomicIncomplete          = &Error{400, 10176, "atomic publish batch is incomplete"}
	ErrAtomicHeader              = &Error{400, 10177, "atomic publish unsupported header used: "}
	ErrAtomicID                  = &Error{400, 10179, "atomic publish batch ID is invalid"}
	ErrAtomicTooLarge            = &Error{400, 10199, "atomic publish batch is too large: "}
	ErrAtomicCommit              = &Error{400, 10200, "atomic publish batch commit is invalid"}
	ErrAtomicDuplicateID         = &Error{400, 10201, "atomic publish batch contains duplicate message id"}
	ErrAtomicTooMany             = &Error{429, 10210, "atomic publish too many inflight"}
	ErrBatchDisabled             = &Error{400, 10205, "batch publish is disabled"}
	ErrBatchPattern              = &Error{400, 10206, "batch publish pattern is invalid"}
	ErrBatchID                   = &Error{400, 10207, "batch publish ID is invalid"}
	ErrBatchUnknown              = &Error{400, 10208, "batch publish ID unknown"}
	ErrBatchTooMany              = &Error{429, 10211, "batch publish too many inflight"}
	ErrSchedulesDisabled         = &Error{400, 10188, "message schedules is disabled"}
	ErrSchedulePattern           = &Error{400, 10189, "message schedules pattern is invalid"}
	ErrScheduleTarget            = &Error{400, 10190, "message schedules target is invalid"}
	ErrScheduleTTL               = &Error{400, 10191, "message schedules invalid per-message TTL"}
	ErrScheduleRollup            = &Error{400, 10192, "message schedules invalid rollup"}
	ErrScheduleSource            = &Error{400, 10203, "message schedules source is invalid"}
	ErrScheduler                 = &Error{400, 10212, "message schedules invalid scheduler"}
	ErrScheduleTimeZone          = &Error{400, 10223, "message schedules time zone is invalid"}
)

// Consumers.
var (
	ErrConsumerNotFound          = &Error{404, 10014, "consumer not found"}
	ErrConsumerExists            = &Error{400, 10148, "consumer already exists"}
	ErrConsumerDoesNotExist      = &Error{400, 10149, "consumer does not exist"}
	ErrConsumerNameInUse         = &Error{400, 10013, "consumer name already in use"}
	ErrConsumerCreate            = &Error{500, 10012, ""}
	ErrConsumerConfigRequired    = &Error{400, 10078, "consumer config required"}
	ErrConsumerNameMismatch      = &Error{400, 10017, "consumer name in subject does not match durable name in request"}
	ErrDurableNameMissing        = &Error{400, 10018, "consumer expected to be durable but a durable name was not set"}
	ErrEphemeralWithDurableName  = &Error{400, 10020, "consumer expected to be ephemeral but a durable name was set in request"}
	ErrDurableAndNameDiffer      = &Error{400, 10132, "Consumer Durable and Name have to be equal if both are provided"}
	ErrConsumerNameTooLong       = &Error{400, 10102, "consumer name is too long, maximum allowed is "}
	ErrConsumerName              = &Error{400, 10103, "durable name can not contain '.', '*', '>'"}
	ErrConsumerNamePath          = &Error{400, 10127, "Consumer name can not contain path separators"}
	ErrConsumerDescription       = &Error{400, 10107, "consumer description is too long, maximum allowed is "}
	ErrConsumerMetadata          = &Error{400, 10135, "consumer metadata exceeds maximum size of "}
	ErrFilterMismatch            = &Error{400, 10131, "Consumer create request did not match filtered subject from create subject"}
	ErrFilterAndFilters          = &Error{400, 10136, "consumer cannot have both FilterSubject and FilterSubjects specified"}
	ErrFiltersInSubject          = &Error{400, 10137, "consumer with multiple subject filters cannot use subject based API"}
	ErrFiltersOverlap            = &Error{400, 10138, "consumer subject filters cannot overlap"}
	ErrFilterEmpty               = &Error{400, 10139, "consumer filter in FilterSubjects cannot be empty"}
	ErrDeliverWildcard           = &Error{400, 10079, "consumer deliver subject has wildcards"}
	ErrDeliverSubject            = &Error{400, 10112, "invalid push consumer deliver subject"}
	ErrDeliverCycle              = &Error{400, 10081, "consumer deliver subject forms a cycle"}
	ErrPushMaxWaiting            = &Error{400, 10080, "consumer in push mode can not set max waiting"}
	ErrMaxAckPendingNeedsAcks    = &Error{400, 10082, "consumer requires ack policy for max ack pending"}
	ErrHeartbeatTooShort         = &Error{400, 10083, "consumer idle heartbeat needs to be >= 100ms"}
	ErrPullRateLimit             = &Error{400, 10086, "consumer in pull mode can not have rate limit set"}
	ErrPullHeartbeat             = &Error{400, 10088, "consumer idle heartbeat requires a push based consumer"}
	ErrPullFlowControl           = &Error{400, 10089, "consumer flow control requires a push based consumer"}
	ErrDirectNeedsPush           = &Error{400, 10090, "consumer direct requires a push based consumer"}
	ErrDirectNeedsEphemeral      = &Error{400, 10091, "consumer direct requires an ephemeral consumer"}
	ErrDeliverPolicy             = &Error{400, 10094, ""}
	ErrSampling                  = &Error{400, 10095, "failed to parse consumer sampling configuration: "}
	ErrFlowControlNeedsHeartbeat = &Error{400, 10108, "consumer with flow control also needs heartbeats"}
	ErrMaxExpiresTooShort        = &Error{400, 10115, "consumer max request expires needs to be >= 1ms"}
	ErrBackoffTooLong            = &Error{400, 10116, "max deliver is required to be > length of backoff values"}
	ErrAckWaitNegative           = &Error{400, 10183, "consumer ack wait needs to be positive"}
	ErrBackoffNegative           = &Error{400, 10184, "consumer backoff needs to be positive"}
	ErrMaxAckPendingLimit        = &Error{400, 10121, "consumer max ack pending exceeds system limit of "}
	ErrMaxBatchLimit             = &Error{400, 10125, "consumer max request batch exceeds server limit of "}
	ErrInactiveThresholdLimit    = &Error{400, 10153, "consumer inactive threshold exceeds system limit of "}
	ErrConsumerReplicas          = &Error{400, 10126, "consumer config replica count exceeds parent stream"}
	ErrInterestReplicas          = &Error{400, 10134, "consumer config replicas must match interest retention stream's replicas"}
	ErrWorkQueuePullAck          = &Error{400, 10084, "consumer in pull mode requires explicit ack policy on workqueue stream"}
	ErrWorkQueueAck              = &Error{400, 10098, "workqueue stream requires explicit ack"}
	ErrWorkQueueUnfiltered       = &Error{400, 10099, "multiple non-filtered consumers not allowed on workqueue stream"}
	ErrWorkQueueOverlap          = &Error{400, 10100, "filtered consumer not unique on workqueue stream"}
	ErrWorkQueueDeliverAll       = &Error{400, 10101, "consumer must be deliver all on workqueue stream"}
	ErrPolicyWithoutGroup        = &Error{400, 10159, "Setting PriorityPolicy requires at least one PriorityGroup to be set"}
	ErrGroupNotFound             = &Error{400, 10160, "Provided priority group does not exist for this consumer"}
	ErrGroupEmpty                = &Error{400, 10161, "Group name cannot be an empty string"}
	ErrGroupName                 = &Error{400, 10162, "Valid priority group name must match A-Z, a-z, 0-9, -_/=)+ and may not exceed 16 characters"}
	ErrPushGroups                = &Error{400, 10178, "priority groups can not be used with push consumers"}
	ErrGroupWithoutPolicy        = &Error{400, 10196, "consumer can not have priority groups when policy is none"}
	ErrPinTimeoutWithoutPolicy   = &Error{400, 10197, "PinnedTTL cannot be set when PriorityPolicy is none"}
	ErrReset                     = &Error{400, 10204, "invalid reset: "}
	ErrFlowAckNeedsPush          = &Error{400, 10218, "flow control ack policy requires a push based consumer"}
	ErrFlowAckMaxPending         = &Error{400, 10220, "flow control ack policy requires max ack pending"}
	ErrFlowAckWait               = &Error{400, 10221, "flow control ack policy requires unset ack wait"}
	ErrFlowAckMaxDeliver         = &Error{400, 10222, "flow control ack policy requires unset max deliver"}
)
