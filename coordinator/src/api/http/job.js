// Draws a job's page.

import { count, duration, html, remark, section, size, state, svg, table, time } from "/parts.js";

const colour = (stage) => `stage${stage % 4}`;
const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

function summary(job) {
  const written = job.state === "committed";
  const facts = {
    Key: job.job_key,
    Table: job.table,
    Version: job.version,
    Started: time(job.started_ms),
    Time: duration(job.wall_ms),
    "Rows written": written ? count(job.rows_written) : null,
    "Files written": written ? count(job.files_written) : null,
    "Tasks run again": job.retries.length,
    "Leader changes": job.leader_changes || null,
    Seed: job.seed,
  };
  const known = Object.entries(facts).filter(([, value]) => value !== null);
  return html("dl", {}, known.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

/** Each stage stands one column to the right of the last one that it reads. */
function graph(nodes) {
  const [width, height, gap] = [330, 74, 44];
  const [places, filled] = [[], []];
  for (const node of nodes) {
    const column = Math.max(-1, ...node.inputs.map((input) => places[input].column)) + 1;
    filled[column] = (filled[column] ?? 0) + 1;
    places.push({ column, x: 1 + column * (width + gap), y: 1 + (filled[column] - 1) * (height + 12) });
  }
  const edge = (from, to) => {
    const [x, y, toY] = [from.x + width, from.y + height / 2, to.y + height / 2];
    const curve = `M${x} ${y}C${x + gap / 2} ${y} ${to.x - gap / 2} ${toY} ${to.x} ${toY}`;
    return svg("path", { class: "edge", d: `${curve}m-7 -4l7 4l-7 4` });
  };
  const box = (node, stage) => {
    const reads = [...node.scans, ...node.inputs.map((input) => `stage ${input}`)].join("; ");
    return svg(
      "g",
      { transform: `translate(${places[stage].x} ${places[stage].y})` },
      svg("title", {}, `${node.purpose}\n${reads}`),
      svg("rect", { class: "node", width, height }),
      svg("rect", { class: colour(stage), y: height - 5, height: 5, width: (width * node.done) / (node.tasks || 1) }),
      svg("text", { x: 10, y: 20, "font-weight": 600 }, `Stage ${stage}`),
      svg("text", { x: width - 10, y: 20, "text-anchor": "end" }, node.tasks ? `${node.done} of ${node.tasks} tasks` : "waiting"),
      svg("text", { x: 10, y: 39 }, cut(node.purpose, 48)),
      svg("text", { x: 10, y: 57, class: "dim" }, cut(reads && `reads ${reads}`, 48)),
    );
  };
  const edges = nodes.map((node, stage) => node.inputs.map((input) => edge(places[input], places[stage])));
  const extent = { width: filled.length * (width + gap) - gap + 2, height: Math.max(...filled) * (height + 12) - 10 };
  return html("div", { class: "scroll" }, svg("svg", { id: "graph", ...extent }, edges, nodes.map(box)));
}

function bar(attempt, place) {
  const isKilled = attempt.outcome === "killed" || attempt.outcome?.startsWith("failed");
  const kind = isKilled ? "killed" : attempt.retry_cause ? "lost" : colour(attempt.stage);
  const again = attempt.retry_cause ? `; ran again: ${attempt.retry_cause}` : "";
  const name = `stage ${attempt.stage}, task ${attempt.task}, attempt ${attempt.attempt}`;
  const title = svg("title", {}, `${name}: ${attempt.outcome ?? "running"}${again}`);
  return svg("rect", { class: `attempt ${kind}${attempt.outcome ? "" : " open"}`, ...place }, title);
}

/** A band for each worker, with a lane for each of its attempts that ran at once. */
function timeline(job) {
  const [left, width, lane] = [70, 1150, 20];
  const last = Math.max(job.started_ms + job.wall_ms, ...job.attempts.map((attempt) => attempt.end_ms ?? attempt.start_ms));
  const span = Math.max(last - job.started_ms, 1);
  const x = (ms) => left + ((ms - job.started_ms) / span) * (width - left - 2);
  const inOrder = job.attempts.toSorted((a, b) => a.start_ms - b.start_ms);
  const drawn = [];
  let top = 22;
  for (const [worker, attempts] of Map.groupBy(inOrder, (attempt) => attempt.worker)) {
    const busyUntil = [];
    for (const attempt of attempts) {
      const [start, end] = [attempt.start_ms, attempt.end_ms ?? last];
      const free = busyUntil.findIndex((until) => until <= start);
      const own = free < 0 ? busyUntil.length : free;
      busyUntil[own] = end;
      drawn.push(bar(attempt, { x: x(start), y: top + own * lane, width: Math.max(x(end) - x(start) - 1, 1), height: lane - 2 }));
    }
    drawn.push(svg("text", { x: 0, y: top + 13 }, worker));
    for (const loss of job.workers_lost.filter((loss) => loss.worker === worker)) {
      const at = x(loss.at_ms);
      const side = at > width - 190 ? { x: at - 6, "text-anchor": "end" } : { x: at + 6 };
      drawn.push(svg("line", { class: "loss", x1: at, x2: at, y1: top - 3, y2: top + busyUntil.length * lane + 1 }));
      drawn.push(svg("text", { class: "loss", y: top + 13, ...side }, `${worker} ${loss.cause}`));
    }
    top += busyUntil.length * lane + 8;
  }
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(span / 8))).find((step) => step >= span / 8);
  const ticks = Array.from({ length: Math.ceil((span * 0.95) / step) }, (_, number) => {
    const at = x(job.started_ms + number * step);
    return [svg("line", { class: "grid", x1: at, x2: at, y1: 0, y2: top }), svg("text", { class: "dim", x: at + 4, y: 12 }, duration(number * step))];
  });
  const leftOut = job.attempts_left_out ? ` ${count(job.attempts_left_out)} later attempts are not drawn.` : "";
  return [
    svg("svg", { id: "timeline", viewBox: `0 0 ${width} ${top}` }, ticks, drawn),
    remark(`An attempt has its stage's colour. Red: killed or failed. Amber: its task ran again for another cause.${leftOut}`),
  ];
}

function stages(job) {
  const skew = (largest, median) => (median ? `${(largest / median).toFixed(1)}×` : null);
  return table(job.stages, {
    Stage: (_, at) => at,
    "#Tasks": (stage) => count(stage.tasks),
    "#Attempts": (stage) => count(stage.attempts),
    "#Rows in": (stage) => count(stage.rows_in),
    "#Rows out": (stage) => count(stage.rows_out),
    "#Shuffled": (stage) => size(stage.shuffle_bytes),
    "#Spilled": (stage) => size(stage.spill_bytes),
    "#Median task": (stage) => duration(stage.median_task_ms),
    "#Slowest task": (stage) => duration(stage.slowest_task_ms),
    "#Skew in time": (stage) => skew(stage.slowest_task_ms, stage.median_task_ms),
    "#Skew in rows": (_, at) => skew(job.graph[at]?.largest_task_rows, job.graph[at]?.median_task_rows),
  });
}

/** Each stage's operators with their times. A bar shows an operator's share of the whole job's. */
function operators(nodes) {
  const total = nodes.flatMap((node) => node.operators).reduce((sum, operator) => sum + operator.ms, 0);
  const share = (operator, stage) =>
    svg("svg", { width: 160, height: 14 }, svg("rect", { class: colour(stage), y: 3, height: 11, width: (160 * operator.ms) / (total || 1) }));
  const hot = (value) => html("p", { class: "hot" }, `Hot: about ${value.percent}% of the rows from stage ${value.stage} have `, html("code", {}, value.value));
  const described = nodes.map((node, stage) => [
    html("h3", {}, `Stage ${stage}: ${node.purpose}`),
    node.hot_values.map(hot),
    table(node.operators, {
      Operator: (operator) => html("code", { title: operator.text }, "\u00a0\u00a0".repeat(operator.depth) + operator.text),
      "#Rows out": (operator) => count(operator.rows),
      "#Time": (operator) => duration(operator.ms),
      "Share of the job": (operator) => share(operator, stage),
    }),
  ]);
  return html("div", { id: "operators" }, remark("Times are summed over the tasks that have finished. Rows flow upward."), described);
}

function ledger(job) {
  const inward = ["in_splits", "read", "read_in_part", "addressed", "received"];
  const outward = ["sent", "left_to_others", "dropped_as_duplicates", "written", "in_footers"];
  const names = [...inward, ...outward].filter((name) => job.ledger.some((stage) => stage[`rows_${name}`]));
  const column = (name) => [`#${name.replaceAll("_", " ")}`, (stage) => count(stage[`rows_${name}`])];
  return table(job.ledger, { Stage: (_, at) => at, ...Object.fromEntries(names.map(column)) });
}

export function jobPage(job) {
  document.title = `${job.state} · ${job.job_id} · redeal`;
  const retryColumns = {
    Stage: (retry) => retry.stage,
    Task: (retry) => retry.task,
    Attempt: (retry) => retry.attempt,
    Worker: (retry) => retry.worker,
    Cause: (retry) => html("code", {}, retry.cause),
  };
  const receipt = job.receipt
    ? html("pre", { id: "receipt" }, JSON.stringify(job.receipt, null, 2))
    : remark("It is no longer in memory. DESCRIBE HISTORY shows it.");
  return [
    html("h1", {}, `Job ${job.job_id} `, state(job.state)),
    summary(job),
    html("pre", { id: "sql" }, job.sql),
    job.error && html("pre", { id: "error", class: "failed" }, job.error),
    job.graph.length > 0 && section("Stages", graph(job.graph)),
    job.attempts.length > 0 && section("Attempts", timeline(job)),
    job.stages.length > 0 && section("Work", stages(job)),
    job.graph.length > 0 && section("Where the time went", operators(job.graph)),
    job.stages.length > 0 && section("Ledger of rows", ledger(job)),
    job.retries.length > 0 && section("Tasks that ran again", table(job.retries, retryColumns)),
    job.state === "committed" && job.table !== null && section("Receipt", receipt),
  ];
}
