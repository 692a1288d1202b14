//! Order entry in the manner of TPC-C: new orders, payments and deliveries at four warehouses of ten districts.

use std::path::Path;

use redoferry_sim::text_row;

use super::workload::Edit::{Add, Set};
use super::workload::Workload;

/// In these definitions `#` stands for a whole number, `$` for money, and `@` for the key of a district.
const TABLES: [&str; 8] = [
    "WAREHOUSE (W_ID # KEY, NAME VARCHAR2(10), ADDRESS VARCHAR2(80), SALES $)",
    "DISTRICT (@, NAME VARCHAR2(10), ADDRESS VARCHAR2(80), SALES $, NEXT_ORDER #)",
    "CUSTOMER (@, C_ID # KEY, ADDRESS VARCHAR2(130), BALANCE $, PAID $, PAYMENTS #, DELIVERIES #, NOTES VARCHAR2(500))",
    "HISTORY (W_ID #, D_ID #, C_ID #, PAID_AT DATE, AMOUNT $, BRANCH VARCHAR2(24))",
    "STOCK (W_ID # KEY, ITEM # KEY, QUANTITY #, SOLD #, ORDERS #, LABELS VARCHAR2(290))",
    "ORDERS (@, O_ID # KEY, C_ID #, ENTERED DATE, CARRIER #, LINES #)",
    "NEW_ORDER (@, O_ID # KEY)",
    "ORDER_LINE (@, O_ID # KEY, LINE # KEY, ITEM #, DELIVERED DATE, QUANTITY #, AMOUNT $, LABEL VARCHAR2(24))",
];

/// Writes the exports `load` and `run` into the folder.
pub fn orders(folder: &Path, transactions: usize) -> Workload {
    let expand = |table: &str| {
        table.replace('@', "W_ID # KEY, D_ID # KEY").replace('#', "NUMBER(10)").replace('$', "NUMBER(14,2)")
    };
    Workload::write(folder, &TABLES.map(expand), transactions, 100.0, |it| {
        let (warehouse, district) = (it.rng.u64(1..=4), it.rng.u64(1..=10));
        let branch = |it: &mut Workload| text_row(&[&it.random_text(6..=10), &it.random_text(40..=70), &300_000]);
        it.assume("WAREHOUSE", &[warehouse], branch);
        it.assume("DISTRICT", &[warehouse, district], |it| [branch(it), text_row(&[&3001])].concat());
        let customer = [warehouse, district, popular(it, 1023, 3000)];
        it.assume("CUSTOMER", &customer, |it| {
            text_row(&[&it.random_text(80..=130), &-10, &10, &1, &0, &it.random_text(300..=500)])
        });
        match it.rng.u8(..92) {
            0..45 => enter_order(it, customer),
            45..88 => pay(it, customer),
            _ => deliver(it, warehouse),
        }
    })
}

/// TPC-C's non-uniform choice among 1 to `count`.
fn popular(it: &mut Workload, spread: u64, count: u64) -> u64 {
    (it.rng.u64(..=spread) | it.rng.u64(1..=count)) % count + 1
}

fn enter_order(it: &mut Workload, [warehouse, district, customer]: [u64; 3]) {
    let (order, lines) = (it.number("DISTRICT", &[warehouse, district], "NEXT_ORDER") as u64, it.rng.u64(5..=15));
    it.update("DISTRICT", &[warehouse, district], &[("NEXT_ORDER", Add(1.0))]);
    it.insert("ORDERS", &[warehouse, district, order], &[&customer, &it.now(), &"", &lines]);
    it.insert("NEW_ORDER", &[warehouse, district, order], &[]);
    for line in 1..=lines {
        let (stock @ [_, item], quantity) = ([warehouse, popular(it, 8191, 100_000)], f64::from(it.rng.u8(1..=10)));
        it.assume("STOCK", &stock, |it| text_row(&[&it.rng.u8(10..=100), &0, &0, &it.random_text(266..=290)]));
        let refill = if it.number("STOCK", &stock, "QUANTITY") < quantity + 10.0 { 91.0 } else { 0.0 };
        let edits = [("QUANTITY", Add(refill - quantity)), ("SOLD", Add(quantity)), ("ORDERS", Add(1.0))];
        it.update("STOCK", &stock, &edits);
        // Each item has a fixed price, and 24 random characters for each district.
        let amount = quantity * f64::from(fastrand::Rng::with_seed(item).u32(100..=10_000)) / 100.0;
        let label = &it.text("STOCK", &stock, "LABELS")[24 * (district as usize - 1)..][..24];
        it.insert("ORDER_LINE", &[warehouse, district, order, line], &[&item, &"", &quantity, &amount, &label]);
    }
}

fn pay(it: &mut Workload, key @ [warehouse, district, customer]: [u64; 3]) {
    let amount = f64::from(it.rng.u32(100..=500_000)) / 100.0;
    it.update("WAREHOUSE", &key[..1], &[("SALES", Add(amount))]);
    it.update("DISTRICT", &key[..2], &[("SALES", Add(amount))]);
    let mut edits = vec![("BALANCE", Add(-amount)), ("PAID", Add(amount)), ("PAYMENTS", Add(1.0))];
    // One customer in ten has bad credit, and gets a note for each payment.
    let notes = format!("{customer} {district} {warehouse} {amount:.2} {}", it.text("CUSTOMER", &key, "NOTES"));
    let has_bad_credit = fastrand::Rng::with_seed(customer * 100 + district).u8(..10) == 0;
    edits.extend(has_bad_credit.then(|| ("NOTES", Set(format!("{notes:.500}")))));
    it.update("CUSTOMER", &key, &edits);
    let branch = format!("{}    {}", it.text("WAREHOUSE", &key[..1], "NAME"), it.text("DISTRICT", &key[..2], "NAME"));
    it.insert("HISTORY", &[], &[&warehouse, &district, &customer, &it.now(), &amount, &branch]);
}

/// Delivers the oldest waiting order of each district.
fn deliver(it: &mut Workload, warehouse: u64) {
    let carrier = it.rng.u8(1..=10);
    for district in 1..=10 {
        let Some(order) = it.first_under("NEW_ORDER", [warehouse, district]) else { continue };
        let (key, mut total) = ([warehouse, district, order], 0.0);
        it.put("NEW_ORDER", &key, None);
        it.update("ORDERS", &key, &[("CARRIER", Set(carrier.to_string()))]);
        for line in (1..=it.number("ORDERS", &key, "LINES") as u64).map(|line| [warehouse, district, order, line]) {
            it.update("ORDER_LINE", &line, &[("DELIVERED", Set(it.now()))]);
            total += it.number("ORDER_LINE", &line, "AMOUNT");
        }
        let customer = [warehouse, district, it.number("ORDERS", &key, "C_ID") as u64];
        it.update("CUSTOMER", &customer, &[("BALANCE", Add(total)), ("DELIVERIES", Add(1.0))]);
    }
}
