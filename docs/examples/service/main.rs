//! An order service on axum. No call of the database needs a blocking thread.
//!
//! ```sh
//! cargo run --release --example service --features service-example -- shop.db 8080
//! curl localhost:8080/orders --json '{"customer": "7", "item": "pears"}'
//! curl localhost:8080/customers/7/orders
//! curl localhost:8080/metrics
//! ```

mod http;
mod shop;

use shop::Shop;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let dir = arguments.next().ok_or("usage: service FOLDER [PORT]")?;
    let port: u16 = arguments.next().map_or(Ok(0), |port| port.parse())?;

    let shop = Shop::open(dir)?;
    let router = http::router(shop.clone())?;
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, router) => served?,
        worked = shop.ship_orders() => worked?,
    }
    Ok(())
}
