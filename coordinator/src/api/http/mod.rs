//! The routes of `--http`. A page is a fixed file whose script reads the JSON routes, and sets what
//! it reads only as text.

mod json;
mod listeners;

use std::sync::Arc;

use axum::extract::{Path, RawQuery, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use redeal_common::Error;
use redeal_proto::{Acceptor, Inspection, Security};
use serde_json::{Value, json};

use crate::job::JobContext;
use crate::leadership::Coordinator;
use crate::observe::Metrics;
pub use json::worker_as_json;
use json::{job_as_json, jobs_as_json};
use listeners::{PlainListener, TlsListener};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type CoordinatorState = State<Arc<Coordinator>>;
type Refusal = (StatusCode, Json<Value>);
type Answer<T = Json<Value>> = Result<T, Refusal>;

pub(crate) async fn serve(
    acceptor: Acceptor,
    coordinator: Arc<Coordinator>,
    security: &Security,
) -> std::io::Result<()> {
    let file = |kind: &str, text: &'static str| {
        let kind = format!("text/{kind}; charset=utf-8");
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    let page = file("html", include_str!("page.html"));
    let routes = Router::new()
        .route("/", page.clone())
        .route("/jobs/{id}", page)
        .route("/page.css", file("css", include_str!("page.css")))
        .route("/page.js", file("javascript", include_str!("page.js")))
        .route("/parts.js", file("javascript", include_str!("parts.js")))
        .route("/job.js", file("javascript", include_str!("job.js")))
        .route("/api/jobs", get(jobs))
        .route("/api/jobs/{id}", get(job))
        .route("/api/workers", get(workers))
        .route("/metrics", get(metrics))
        .route("/health", get(async || "ok\n"))
        .route("/ready", get(ready))
        .layer(middleware::from_fn_with_state(security.clone(), guard))
        .with_state(coordinator);
    match security.tls.acceptor() {
        Some(tls) => axum::serve(TlsListener::new(acceptor, tls), routes).await,
        None => axum::serve(PlainListener(acceptor), routes).await,
    }
}

async fn guard(State(security): State<Security>, request: Request, next: Next) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    if !security.admits(authorization.map(HeaderValue::as_bytes)) {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"redeal\"")];
        return (
            StatusCode::UNAUTHORIZED,
            challenge,
            "give REDEAL_TOKEN as a bearer token or a password\n",
        )
            .into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, next.run(request).await).into_response()
}

fn refusal(status: StatusCode, message: &str) -> Refusal {
    (status, Json(json!({"error": message})))
}

fn unavailable(error: Error) -> Refusal {
    refusal(StatusCode::SERVICE_UNAVAILABLE, &error.message)
}

fn answer(coordinator: &Coordinator, ask: impl FnOnce(&JobContext) -> Option<Value>) -> Answer {
    let leader = coordinator.leading().map_err(unavailable)?;
    ask(&leader.context).map(Json).ok_or_else(|| {
        refusal(
            StatusCode::NOT_FOUND,
            "there is no such job, or it has been forgotten",
        )
    })
}

async fn jobs(coordinator: CoordinatorState, RawQuery(query): RawQuery) -> Answer {
    let query = query.unwrap_or_default();
    let mut parameters = url::form_urlencoded::parse(query.as_bytes());
    let (_, filter) = parameters
        .find(|(name, _)| name == "filter")
        .unwrap_or_default();
    answer(&coordinator, |context| Some(jobs_as_json(context, &filter)))
}

async fn job(coordinator: CoordinatorState, Path(id): Path<String>) -> Answer {
    answer(&coordinator, |context| {
        job_as_json(context, id.parse().ok()?)
    })
}

async fn workers(coordinator: CoordinatorState) -> Answer {
    answer(&coordinator, |context| {
        let workers = context.cluster().workers();
        Some(workers.into_iter().map(worker_as_json).collect())
    })
}

async fn ready(coordinator: CoordinatorState) -> Answer<&'static str> {
    let leader = coordinator.leading().map_err(unavailable)?;
    match leader.context.journal.stall() {
        Some(stall) => Err(unavailable(stall.as_error())),
        None => Ok("ok\n"),
    }
}

async fn metrics(coordinator: CoordinatorState) -> Response {
    let build = &coordinator.config.build;
    let text = match coordinator.leader() {
        Some(leader) => {
            let cluster = leader.inspect(Inspection::default());
            leader
                .context
                .metrics
                .clone()
                .into_text(build, Some(cluster))
        }
        None => Metrics::default().into_text(build, None),
    };
    ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response()
}
