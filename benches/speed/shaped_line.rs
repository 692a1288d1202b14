//! A TCP relay on loopback that is as slow as a satellite line, and counts what crosses it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

const BYTES_PER_SECOND: f64 = 2e6 / 8.0;
const ONE_WAY: Duration = Duration::from_millis(300);

pub(crate) struct ShapedLine {
    pub port: u16,
    bytes: Arc<AtomicU64>,
}

impl ShapedLine {
    pub(crate) fn to(target: u16) -> Self {
        let (listener, bytes) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
        let line = Self { port: listener.local_addr().unwrap().port(), bytes: bytes.clone() };
        // All connections share each direction's rate.
        let free_at = [(); 2].map(|()| Arc::new(Mutex::new(Instant::now())));
        spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                carry(near.try_clone().unwrap(), far.try_clone().unwrap(), free_at[0].clone(), bytes.clone());
                carry(far, near, free_at[1].clone(), bytes.clone());
            }
        });
        line
    }

    /// The payload in both directions since the last call.
    pub(crate) fn take_bytes(&self) -> u64 {
        self.bytes.swap(0, Relaxed)
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, free_at: Arc<Mutex<Instant>>, bytes: Arc<AtomicU64>) {
    let (sender, receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            bytes.fetch_add(count as u64, Relaxed);
            let mut free_at = free_at.lock().unwrap();
            let begins = Instant::now().max(*free_at);
            *free_at = begins + Duration::from_secs_f64(count as f64 / BYTES_PER_SECOND);
            drop(sender.send((*free_at + ONE_WAY, buffer[..count].to_vec())));
            drop(free_at);
            sleep(begins.saturating_duration_since(Instant::now()));
        }
    });
    spawn(move || {
        for (arrives, data) in receiver {
            sleep(arrives.saturating_duration_since(Instant::now()));
            drop(to.write_all(&data));
        }
        drop(to.shutdown(Shutdown::Both));
    });
}
