// The shapes that the scripts share. Those of replies name only the fields that are read.

type Props = Record<string, string | number | boolean | undefined | Record<string, string | number> | ((event: never) => unknown)>;
interface Tag { tag: string; props: Props; children: (Tag | string)[] }
type Content = Tag | string | number | false | null | undefined | Content[];

/** What a view is given. */
interface Page {
  path: string[];
  query: URLSearchParams;
  /** Ends when the view is left. */
  signal: AbortSignal;
  /** Changes the URL's query, and loads again. An empty value removes its key. */
  set(changes: Record<string, string | number>): void;
  load(): void;
  draw(): void;
}
/** Fetches with load, again after every milliseconds, and draws what it has. */
interface View { title: string; every?: number; load(): Promise<void>; render(): Content }

interface Login { user?: string; password?: string; token?: string; inbox?: string }
interface Welcome { server: string; has_login: boolean; ticket?: string }
interface OwnTraffic { InMsgs: number; OutMsgs: number; InBytes: number; OutBytes: number }
interface Envelope<T> { server: { name: string; id: string; cluster?: string; time: string }; data: T; statsz: ServerStats }
interface Count { msgs: number; bytes: number }
interface Stats { sent: Count; received: Count; slow_consumers: number }
interface ServerStats extends Stats {
  start: string; mem: number; cpu: number; connections: number; subscriptions: number; syncs?: number; sync_time?: number;
  routes?: { name: string }[];
}
interface AccountStats extends Stats { conns: number; num_subscriptions: number }
interface Connection {
  cid: number; name?: string; ip: string; port: number; lang?: string; version?: string; authorized_user?: string; account?: string;
  start: string; last_activity: string; stop?: string; reason?: string; rtt?: string; pending_bytes: number; subscriptions: number;
  in_msgs: number; out_msgs: number; in_bytes: number; out_bytes: number; tls_version?: string; subscriptions_list?: string[];
}

type Header = Record<string, string[]>;
interface LiveMsg { subject: string; reply?: string; header?: Header; data?: string; size: number; time: string }
interface StoredMsg { subject: string; seq: number; hdrs?: string; data?: string; time: string }
interface StreamInfo {
  config: {
    name: string; description?: string; subjects?: string[]; retention: string; storage: string; num_replicas: number;
    mirror?: { name: string }; sources?: { name: string }[];
  };
  state: { messages: number; bytes: number; first_seq: number; last_seq: number; last_ts: string; consumer_count: number };
  cluster?: { leader?: string; replicas?: { name: string; current: boolean; offline?: boolean }[] };
}
interface ConsumerInfo {
  name: string; num_pending: number; num_ack_pending: number; num_redelivered: number; num_waiting: number;
  config: { filter_subject?: string; filter_subjects?: string[]; deliver_subject?: string };
}
interface Diagnosis {
  cause: string; summary: string; num_given_up: number; missed_total: number; dead_lettered_total: number;
  oldest_unacked?: {
    seq: number; subject: string; age: number; deliveries: number; state: string; holder?: { name?: string; cid?: number; subject?: string };
  }[];
}
interface DeadMsg {
  seq: number; gone?: boolean; stream: string; consumer: string; subject: string; given_up: string; deliveries: number;
  reason: string; detail?: string; hdrs?: string; data?: string;
}

interface Traffic { msgs: number; rate: number; unheard: number; denied: number; last_heard?: string; last_unheard?: string }
interface Consumer { name: string; pending: number; push?: boolean; workers: { name: string; user?: string }[]; more_workers?: number }
interface Receiver {
  kind: string; name: string; user?: string; queue?: string; pattern: string; count?: number;
  consumers?: Consumer[]; more_consumers?: number; copied_to?: string[];
}
interface Subject extends Traffic {
  subject: string; example?: string; request?: boolean; mapped_to?: string[];
  publishers: (Traffic & { name: string; user?: string })[]; more_publishers?: number; receivers: Receiver[]; more_receivers?: number;
}
interface Topology { account: string; subjects: Subject[]; more_subjects?: number; idle: Receiver[]; more_idle?: number; missing_nodes?: string[] }
interface Explanation {
  subject: string; outcome: string; summary: string; near_misses: (Receiver & { consumer?: string; reason: string })[];
  steps: {
    via?: string; rule?: string; percent: number; account: string; subject?: string; refusal?: string; hidden?: boolean; heard: boolean;
    permission?: { reason: string }; receivers?: Receiver[]; more_receivers?: number;
  }[];
}
interface Finding { level: string; summary: string; fix: string; subject?: string; example?: string; stream?: string; consumer?: string; client?: string }
interface Checkup { findings: Finding[]; more_findings?: number; missing_nodes?: string[] }
