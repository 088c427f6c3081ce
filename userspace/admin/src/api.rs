//! Maps commands to routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    http::{HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use edge_limiter_control::{Command, Control, Error, commands::*, with_causes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::{access::Operator, dashboard, metrics, openapi::Description};

/// A change may be the import of millions of records.
const MAX_CHANGE_BYTES: usize = 2 << 30;
const MAX_QUESTION_BYTES: usize = 64 << 10;

/// The body of every reply that is not a success.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    #[serde(skip)]
    status: StatusCode,
    pub error: Problem,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub code: String,
    pub message: String,
}

pub fn path<C: Command>() -> String {
    format!("/v1/{}", C::NAME)
}

pub(crate) fn router(control: &Arc<Control>) -> Router {
    let (mut router, mut description) = (Router::new(), Description::new());
    macro_rules! offer {
        ($($command:ty),*) => {$(
            router = router.route(&path::<$command>(), post(handle::<$command>));
            description.add::<$command>();
        )*};
    }
    offer!(Status, Reload, Set, Unset, Block, Unblock, Allow, Disallow, List);
    offer!(SetOrg, ShowOrg, ListOrgs, CreateKey, ListKeys, RevokeKey, Usage, Grant, Reset);
    offer!(Explain, ListRefusals, Audit, Export, Import);
    if control.first_config().admin.is_some() {
        router = router.merge(dashboard::router(control.clone()));
    }
    let description = Arc::new(description.finish());
    router
        .route("/openapi.json", get(async move || Json(description)))
        .route("/metrics", get(metrics::scrape))
        .fallback(async || {
            Failure::new(
                StatusCode::NOT_FOUND,
                "not_found",
                "/openapi.json lists this instance's commands",
            )
        })
        .method_not_allowed_fallback(async || {
            Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong_method",
                "commands take POST, and all else GET",
            )
        })
        .layer(map_response(seal))
        .with_state(control.clone())
}

async fn handle<C: Command>(
    operator: Operator,
    State(control): State<Arc<Control>>,
    body: Body,
) -> Result<Response, Failure> {
    if !C::ONLY_READS && !operator.may_change {
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "read_only",
            format!("`{}` needs `admin.token`", C::NAME),
        ));
    }
    let most = if C::ONLY_READS { MAX_QUESTION_BYTES } else { MAX_CHANGE_BYTES };
    let invalid = |cause: String| Failure::new(StatusCode::BAD_REQUEST, "invalid_request", cause);
    let body = to_bytes(body, most)
        .await
        .map_err(|_| invalid(format!("the body broke off, or is over {most} bytes")))?;
    // An import or a report can be hundreds of megabytes of JSON, and others need this thread.
    let json = if body.is_empty() { b"{}" } else { &body[..] };
    let command: C = block_in_place(|| serde_json::from_slice(json))
        .map_err(|error| invalid(error.to_string()))?;
    drop(body);
    // In a task of its own, so that a client that hangs up cannot leave a change half made.
    let reply = tokio::spawn(async move { control.execute(command, operator.actor).await }).await;
    let reply = reply.map_err(Failure::internal)??;
    let json = block_in_place(move || serde_json::to_vec(&reply)).map_err(Failure::internal)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// Keeps replies out of caches and frames, and lets a page run only its own script.
async fn seal(mut response: Response) -> Response {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                  form-action 'none'; base-uri 'none'; frame-ancestors 'none'";
    let challenge = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response.headers_mut().extend(
        always
            .into_iter()
            .chain(challenge)
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

impl Failure {
    pub(crate) fn new(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        Self { status, error: Problem { code: code.to_owned(), message: message.into() } }
    }

    fn internal(error: impl std::error::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "failed", error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::Store(_) | Error::Kernel(_) => (StatusCode::SERVICE_UNAVAILABLE, "failed"),
            _ => (StatusCode::UNPROCESSABLE_ENTITY, "refused"),
        };
        Self::new(status, code, with_causes(&error))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
