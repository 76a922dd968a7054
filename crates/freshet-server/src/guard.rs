//! Stands before every route: finds out who is calling, lets through what their role and team allow, and has each
//! attempt at a change recorded. Handlers find who is calling in an `Extension<Caller>`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use freshet_api::{CLUSTER, Caller, Role};
use freshet_data::Error;
use futures::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::access::{Key, check_job, is_secret};
use crate::audit::{Attempt, Subject};
use crate::refusal::Refusal;
use crate::{Server, cross_site};

/// The cluster's own token has no key.
type Identity = (Caller, Option<Key>);

pub async fn guard(needed: Role, request: Request, next: Next) -> Result<Response, Refusal> {
    let server = request.extensions().get::<Arc<Server>>().expect("the router adds it").clone();
    let identity = server.identify(request.headers()).await;
    let key = identity.as_ref().ok().and_then(|(_, key)| key.clone());
    let (mut head, body) = request.into_parts();
    let response = if head.method.is_safe() {
        admit(&mut head, &identity?.0, needed)?;
        next.run(Request::from_parts(head, body)).await
    } else {
        // A change that has begun is not cut short when its caller leaves, nor is its entry in the audit log.
        let change = server.clone().change(identity.map(|(caller, _)| caller), needed, head, body, next);
        tokio::spawn(change).await.map_err(|_| Error::internal("the request's handler failed"))?
    };
    match key {
        Some(key) if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-ndjson") => {
            let lapse = key.lapse(server.term()?.grants.tokens.subscribe());
            Ok(response.map(|body| until(lapse, body)))
        }
        _ => Ok(response),
    }
}

fn admit(head: &mut Parts, caller: &Caller, needed: Role) -> Result<(), Refusal> {
    if caller.role < needed {
        let Caller { name, role, .. } = caller;
        return Err(Refusal::forbidden(Error::failed(format!(
            "this needs the role {needed}, and \"{name}\" has {role}"
        ))));
    }
    head.extensions.insert(caller.clone());
    cross_site::check(head)
}

impl Server {
    async fn identify(&self, headers: &HeaderMap) -> Result<Identity, Refusal> {
        if self.access.is_presented(headers) {
            return Ok((Caller { name: CLUSTER.into(), role: Role::Admin, team: None }, None));
        }
        let presented = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let key = match (presented.filter(|secret| is_secret(secret)), self.term()) {
            (None, _) => None,
            (Some(secret), Ok(term)) => term.grants.tokens.get().find(secret),
            (Some(secret), Err(_)) => self.stored_tokens.read(&self.storage).await?.find(secret),
        };
        let why = match key {
            Some(key) if !key.has_expired() => return Ok((key.caller(), Some(key))),
            Some(key) => format!("\"{}\" has expired", key.token.name),
            None => "it is missing, wrong or revoked".into(),
        };
        let error = Error::failed(format!("the token was refused: {why}"));
        let hint = "set FRESHET_TOKEN to the cluster's token, or to one from `freshet token create`";
        Err(Refusal::new(StatusCode::UNAUTHORIZED, error.with_hint(hint)))
    }

    async fn change(
        self: Arc<Self>,
        caller: Result<Caller, Refusal>,
        needed: Role,
        mut head: Parts,
        body: Body,
        next: Next,
    ) -> Response {
        let mut attempt = Attempt::new(&mut head, caller.as_ref().ok()).await;
        let term = self.term();
        let served = async {
            let caller = caller?;
            let body = match Bytes::from_request(Request::from_parts(head.clone(), body), &()).await {
                Ok(body) => body,
                Err(rejection) => return Ok(rejection.into_response()),
            };
            attempt.read(&body)?;
            // The token may have been revoked while the body was on its way.
            self.identify(&head.headers).await?;
            admit(&mut head, &caller, needed)?;
            let term = term.clone()?;
            attempt.job().map_or(Ok(()), |job| check_job(&term, &caller, job))?;
            Ok::<_, Refusal>(next.run(Request::from_parts(head, body.into())).await)
        };
        let mut response = served.await.unwrap_or_else(IntoResponse::into_response);
        if let Ok(term) = term {
            attempt.record(term, response.status(), response.extensions_mut().remove::<Subject>()).await;
        }
        response
    }
}

/// `body`, broken off when `end` resolves. What feeds it is dropped then, even if the caller has stopped reading.
fn until(end: impl Future<Output = ()> + Send + 'static, body: Body) -> Body {
    let (sender, receiver) = tokio::sync::mpsc::channel(1);
    tokio::spawn(async move {
        let forward = async {
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.next().await {
                drop(sender.send(chunk).await);
            }
        };
        tokio::select! {
            biased;
            () = end => {}
            () = sender.closed() => return,
            () = forward => return,
        }
        drop(sender.send(Err(axum::Error::new("the token has lapsed"))).await);
    });
    Body::from_stream(ReceiverStream::new(receiver))
}
