// What the modules share, and the parts of the REST API's answers that they read.

type Child = Node | string | number | null | undefined | false | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>;

/** A page fills `root`, and stops its work at `signal`. */
interface Page { root: HTMLElement; signal: AbortSignal; query: URLSearchParams }
interface Column<T> { title: string; cell: (row: T) => Child; kind?: "number" | "text" | "code" }
interface Position { line: number; column: number }
interface Order { column: string; descending: boolean; nulls_first?: boolean }
interface Shape { columns: string[]; key: string[] | null; order?: Order[] }

interface View extends Shape { name: string }
interface Statement { name: string; fate: string; harm: string | null }
interface Job {
  name: string; status: string; error: string | null; restored_percent: number | null; lag: number | null;
  dead_letters: number; shards: number; pending: string[]; views: View[]; notices: string[]; sql: string;
}
interface Deployed { statements: Statement[]; notices: string[]; needs_replace?: boolean; error?: string | null }
interface SourcePartition {
  topic: string; partition: number; position: number | null; end: number | null; watermark_ms: number | null;
  state: string;
}
interface Operator {
  id: string; part: number; label: string; kind: string; description: string; line: number | null; inputs: string[];
  rows_in: number; rows_out: number; dropped: number; unmatched: number[] | null; watermark_ms: number | null;
  due_ms: number | null; partitions: SourcePartition[];
}
interface Shard {
  part: number; shard: number; node: string | null; status: string; busy: number | null; is_back_pressured: boolean;
}
interface Graph { counted_since_ms: number | null; operators: Operator[]; shards: Shard[] }
interface Finding { level: string; kind: string; operator: string | null; message: string; fix: string | null }
interface Sample {
  time: number; rateIn: number | null; rateOut: number | null; lag: number | null; delay: number | null;
  deadLetters: number;
}

interface Content {
  key?: string | null; key_base64?: string; value?: string | null; value_base64?: string; timestamp?: number | null;
  headers?: { name: string; value?: string | null; value_base64?: string }[];
}
interface Message extends Content { partition: number; offset: number }
interface Topic { name: string; partitions: number; replicas: number; records: number | null; is_internal: boolean }
interface Partition {
  partition: number; leader: number | null; replicas: number[]; in_sync: number[]; start: number | null;
  end: number | null;
}
interface Group { name: string; state: string; members: number; lag: number | null }
interface Member { id: string; client_id: string; host: string; partitions: { topic: string; partition: number }[] }
interface Offset { topic: string; partition: number; committed: number | null; end: number | null; lag: number | null }
interface Broker { id: number; address: string; leaders: number; replicas: number }
interface Brokers { brokers: Broker[]; controller: number | null; under_replicated: number; leaderless: number }
interface Processor { address: string; is_leader: boolean; is_reachable: boolean; shards: number; standbys: number }
