//! Typed orders, an index by customer, and a queue of those that are yet to be shipped.

use std::path::Path;

use firndb::{Db, Json, Keyspace, Result, Uid64};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub customer: String,
    pub item: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parcel: Option<u64>,
}

#[derive(Clone)]
pub struct Shop {
    pub db: Db,
    orders: Keyspace<Uid64, Json<Order>>,
    by_customer: Keyspace<(String, Uid64)>,
    to_ship: Keyspace<Uid64>,
    counts: Keyspace<String, Json<u64>>,
}

impl Shop {
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let db = Db::open(dir)?;
        Ok(Self {
            orders: db.typed_keyspace("orders")?.with_codec(),
            by_customer: db.typed_keyspace("orders by customer")?,
            to_ship: db.typed_keyspace("to ship")?,
            counts: db.typed_keyspace("counts")?.with_codec(),
            db,
        })
    }

    /// The order, its index entry and its place in the queue are one commit.
    pub async fn place(&self, order: Order) -> Result<Uid64> {
        let shop = self.clone();
        let mut batch = self.db.batch();
        let new = batch.append_with(&self.orders, move |id, batch| {
            batch.put(&shop.by_customer, (&order.customer, id), "");
            batch.put(&shop.to_ship, id, "");
            Order { parcel: None, ..order.clone() }
        });
        batch.commit_async().await?;
        Ok(new.get().expect("the commit has succeeded"))
    }

    pub fn order(&self, id: Uid64) -> Result<Option<Order>> {
        self.orders.get(id)
    }

    /// A customer's orders, newest first, from below the last ID of the page before.
    pub fn page(&self, customer: &str, before: Uid64, len: usize) -> Result<Vec<(Uid64, Order)>> {
        let snapshot = self.db.snapshot();
        let index = snapshot.prefix(&self.by_customer, customer).before((customer, before));
        let look_up = |key: Result<(String, Uid64)>| {
            let (_, id) = key?;
            Ok((
                id,
                snapshot.get(&self.orders, id)?.expect("it was committed with its index entry"),
            ))
        };
        index.keys().rev().take(len).map(look_up).collect()
    }

    /// Gives each order the next parcel number. It leaves the queue in the same commit, so a crash
    /// neither skips an order nor ships one twice.
    pub async fn ship_orders(&self) -> Result<()> {
        loop {
            self.to_ship.wait_first_async().await?;
            let ship_some = self.db.transact_async(|tx| {
                let mut parcels = tx.get(&self.counts, "parcels")?.unwrap_or(0);
                for id in tx.iter(&self.to_ship).keys().take(100) {
                    let id = id?;
                    let order = tx.get(&self.orders, id)?.expect("it was queued with its order");
                    parcels += 1;
                    tx.put(&self.orders, id, Order { parcel: Some(parcels), ..order });
                    tx.delete(&self.to_ship, id);
                }
                tx.put(&self.counts, "parcels", parcels);
                Result::<()>::Ok(())
            });
            ship_some.await?;
        }
    }
}
