//! Lets a request through if its token's role is enough. Handlers find who sent it in an `Extension<Caller>`.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use freshet_api::{Caller, Role};
use freshet_data::Error;

use crate::Server;
use crate::refusal::Refusal;

pub async fn guard(needed: Role, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let server = request.extensions().get::<Arc<Server>>().expect("the router adds it");
    if !server.access.is_presented(request.headers()) {
        let error = Error::failed("the token was refused").with_hint("set FRESHET_TOKEN to the cluster's token");
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, error));
    }
    let caller = Caller { name: "cluster".into(), role: Role::Admin, team: None };
    if caller.role < needed {
        return Err(Refusal::new(StatusCode::FORBIDDEN, Error::failed(format!("this needs the role {needed}"))));
    }
    request.extensions_mut().insert(caller);
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    // A change that has begun is not cut short when its caller leaves.
    Ok(tokio::spawn(next.run(request)).await.map_err(|_| Error::internal("the request's handler failed"))?)
}
