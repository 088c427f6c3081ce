//! Maps commands to routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use edge_limiter_control::{Command, Control, Error, commands::*, with_causes};
use serde::{Deserialize, Serialize};

/// The body of every reply that is not a success.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub error: Problem,
}

#[derive(Serialize, Deserialize)]
pub struct Problem {
    pub code: String,
    pub message: String,
}

pub fn path<C: Command>() -> String {
    format!("/v1/{}", C::NAME)
}

pub(crate) fn router(control: Arc<Control>) -> Router {
    macro_rules! routes {
        ($($command:ty),*) => { Router::new()$(.route(&path::<$command>(), post(handle::<$command>)))* };
    }
    let router = routes![
        Status,
        Reload,
        Set,
        Unset,
        Block,
        Unblock,
        Allow,
        Disallow,
        List,
        SetOrg,
        ShowOrg,
        ListOrgs,
        CreateKey,
        ListKeys,
        RevokeKey,
        Usage,
        Grant,
        Reset,
        Export,
        Import,
        Explain,
        ListRefusals
    ];
    let unknown = async || {
        failure(
            StatusCode::NOT_FOUND,
            "unknown_command",
            "this instance has no such command".into(),
        )
    };
    router.fallback(unknown).with_state(control)
}

async fn handle<C: Command>(State(control): State<Arc<Control>>, body: Bytes) -> Response {
    let command: C = match serde_json::from_slice(if body.is_empty() { b"{}" } else { &body }) {
        Ok(command) => command,
        Err(error) => {
            return failure(StatusCode::BAD_REQUEST, "invalid_request", error.to_string());
        }
    };
    // In a task of its own, so that a client that hangs up cannot leave a change half made.
    match tokio::spawn(async move { command.run(&control).await }).await {
        Ok(Ok(reply)) => Json(reply).into_response(),
        Ok(Err(error @ (Error::Store(_) | Error::Kernel(_)))) => {
            failure(StatusCode::SERVICE_UNAVAILABLE, "failed", with_causes(&error))
        }
        Ok(Err(error)) => failure(StatusCode::UNPROCESSABLE_ENTITY, "refused", with_causes(&error)),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, "failed", error.to_string()),
    }
}

fn failure(status: StatusCode, code: &str, message: String) -> Response {
    (status, Json(Failure { error: Problem { code: code.to_owned(), message } })).into_response()
}
