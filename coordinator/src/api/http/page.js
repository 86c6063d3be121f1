// Keeps a page up to date, and draws the front page.

import { jobPage } from "/job.js";
import { count, duration, html, section, state, table, time } from "/parts.js";

const PAUSE_MS = 1000;
const filter = document.querySelector("#filter");

async function ask(route) {
  // A URL that holds a password cannot be fetched, and the page's own may.
  const reply = await fetch(location.origin + route);
  if (reply.ok) return reply.json();
  throw new Error((await reply.json().catch(() => ({}))).error ?? reply.statusText);
}

function frontPage([jobs, workers]) {
  const jobColumns = {
    Job: (job) => html("a", { href: `/jobs/${job.job_id}` }, job.job_id),
    Key: (job) => job.job_key && html("code", { class: "key", title: job.job_key }, job.job_key),
    State: (job) => state(job.state),
    Started: (job) => time(job.started_ms),
    "#Time": (job) => duration(job.wall_ms),
    "#Rows written": (job) => (job.state === "committed" ? count(job.rows_written) : null),
    "#Retries": (job) => job.retries || null,
    SQL: (job) => html("code", {}, job.sql),
  };
  const workerColumns = {
    Worker: (worker) => worker.id,
    State: (worker) => state(worker.state),
    Address: (worker) => worker.address,
    "#Process": (worker) => worker.pid,
    "#Slots": (worker) => worker.slots,
    "#Running": (worker) => worker.running,
    "#Tasks done": (worker) => count(worker.tasks_done),
  };
  return [
    section("Workers", table(workers, workerColumns, "No worker has joined.")),
    section("Jobs", table(jobs, jobColumns, filter.value ? "No job matches." : "No job has run.")),
  ];
}

const isFront = location.pathname === "/";
let shown = "";

/** Draws the page anew, and returns whether it may still change. */
async function draw() {
  let facts;
  const status = document.querySelector("#status");
  const search = location.search;
  try {
    facts = await (isFront ? Promise.all([ask(`/api/jobs${search}`), ask("/api/workers")]) : ask(`/api${location.pathname}`));
    // The answer is for a filter that the user has changed since.
    if (search !== location.search) return true;
    // Drawing again would take away what the user has selected.
    if (JSON.stringify(facts) !== shown && (!shown || getSelection().isCollapsed)) {
      document.querySelector("main").replaceChildren(html("div", {}, isFront ? frontPage(facts) : jobPage(facts)));
      shown = JSON.stringify(facts);
    }
    status.textContent = "";
  } catch (error) {
    status.textContent = error instanceof TypeError ? `The coordinator does not answer (${error.message}).` : error.message;
  }
  return !facts?.has_ended || JSON.stringify(facts) !== shown;
}

async function refresh() {
  if (await draw()) setTimeout(refresh, PAUSE_MS);
}

filter.hidden = !isFront;
filter.value = new URLSearchParams(location.search).get("filter") ?? "";
filter.addEventListener("input", () => {
  const search = filter.value ? `?${new URLSearchParams({ filter: filter.value })}` : "";
  history.replaceState(null, "", `${location.origin}/${search}`);
  shown = "";
  draw();
});

refresh();
