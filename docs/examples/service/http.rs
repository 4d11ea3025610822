//! The service's routes.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use firndb::{ErrorKind, Uid64};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder};
use serde::{Deserialize, Serialize};

use crate::shop::{Order, Shop};

const PAGE_LEN: usize = 20;

pub fn router(shop: Shop) -> Result<Router, BuildError> {
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let metrics = async move |State(shop): State<Shop>| -> Result<String, Failure> {
        shop.db.record_metrics()?;
        Ok(prometheus.render())
    };
    let router = Router::new()
        .route("/orders", post(place))
        .route("/orders/{id}", get(order))
        .route("/customers/{customer}/orders", get(page))
        .route("/metrics", get(metrics));
    Ok(router.with_state(shop))
}

async fn place(State(shop): State<Shop>, Json(order): Json<Order>) -> Result<Json<Uid64>, Failure> {
    Ok(Json(shop.place(order).await?))
}

async fn order(State(shop): State<Shop>, Path(id): Path<Uid64>) -> Result<Response, Failure> {
    Ok(shop.order(id)?.map(Json).ok_or(StatusCode::NOT_FOUND).into_response())
}

#[derive(Deserialize)]
struct Paging {
    before: Option<Uid64>,
}

#[derive(Serialize)]
struct Listed {
    id: Uid64,
    #[serde(flatten)]
    order: Order,
}

async fn page(
    State(shop): State<Shop>,
    Path(customer): Path<String>,
    Query(Paging { before }): Query<Paging>,
) -> Result<Json<Vec<Listed>>, Failure> {
    let orders = shop.page(&customer, before.unwrap_or(Uid64::MAX), PAGE_LEN)?;
    Ok(Json(orders.into_iter().map(|(id, order)| Listed { id, order }).collect()))
}

struct Failure(firndb::Error);

impl From<firndb::Error> for Failure {
    fn from(error: firndb::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if self.0.kind() == ErrorKind::InvalidInput {
            return (StatusCode::BAD_REQUEST, self.0.to_string()).into_response();
        }
        // The message names files, which are no business of the client's.
        eprintln!("{}", self.0);
        StatusCode::SERVICE_UNAVAILABLE.into_response()
    }
}
