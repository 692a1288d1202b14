//! Where each node and link goes in the picture: senders, then this node, then destinations.

use std::cmp::Reverse;

/// Past this, a side keeps boxes for its worst nodes, and draws the others as dots.
const BOXES_MAX: usize = 4;
const DOTS_PER_ROW: usize = 16;
const DOT_PITCH: usize = 13;
const NAME_COLUMNS_MAX: usize = 20;
pub(super) const BOX_WIDTH: usize = 230;
const BOX_HEIGHT: usize = 48;
const GAP: usize = 10;
const LINK_LENGTH: usize = 190;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Good,
    Warning,
    Bad,
}

impl Tone {
    pub(super) fn class(&self) -> &'static str {
        ["good", "warning", "bad"][*self as usize]
    }

    /// For those who can't tell the colours apart.
    pub(super) fn sign(&self) -> &'static str {
        ["✓", "!", "✕"][*self as usize]
    }
}

#[derive(Clone)]
pub(super) struct Peer {
    pub(super) name: String,
    pub(super) tone: Tone,
    pub(super) note: String,
    pub(super) link: String,
}

pub(super) struct Picture {
    pub(super) width: usize,
    pub(super) height: usize,
    pub(super) boxes: Vec<NodeBox>,
    pub(super) arrows: Vec<Arrow>,
}

pub(super) struct NodeBox {
    pub(super) peer: Peer,
    pub(super) x: usize,
    pub(super) y: usize,
    pub(super) height: usize,
    pub(super) is_this_node: bool,
    /// The nodes that this box stands for, each with its place inside it.
    pub(super) dots: Vec<(usize, usize, Peer)>,
}

pub(super) struct Arrow {
    pub(super) path: String,
    pub(super) tip: (usize, usize),
    pub(super) label: String,
    pub(super) label_at: (usize, usize),
    pub(super) tone: Tone,
}

impl Picture {
    pub(super) fn new(senders: Vec<Peer>, this_node: Peer, destinations: Vec<Peer>) -> Self {
        let columns =
            [column(senders), vec![NodeBox { is_this_node: true, ..NodeBox::of(this_node) }], column(destinations)];
        let height_of = |column: &Vec<NodeBox>| column.iter().map(|node| node.height + GAP).sum::<usize>();
        let height = columns.iter().map(height_of).max().unwrap_or(0);
        let mut picture = Self { width: 0, height, boxes: Vec::new(), arrows: Vec::new() };
        let mut x = GAP;
        for (side, column) in columns.into_iter().enumerate().filter(|(_, column)| !column.is_empty()) {
            let mut y = (height - height_of(&column) + GAP) / 2;
            for node in column {
                let middle = y + node.height / 2;
                let arrow = |from_x: usize, from_y, to_y, label_x| Arrow {
                    path: curve(from_x, from_y, to_y),
                    tip: (from_x + LINK_LENGTH, to_y),
                    label: shortened(&node.peer.link),
                    label_at: (label_x, if middle > height / 2 { middle + 15 } else { middle - 7 }),
                    tone: node.peer.tone,
                };
                match side {
                    0 => picture.arrows.push(arrow(x + BOX_WIDTH, middle, height / 2, x + BOX_WIDTH + 55)),
                    2 => picture.arrows.push(arrow(x - LINK_LENGTH, height / 2, middle, x - 60)),
                    _ => (),
                }
                let top = y;
                y += node.height + GAP;
                picture.boxes.push(NodeBox { x, y: top, ..node });
            }
            picture.width = x + BOX_WIDTH + GAP;
            x += BOX_WIDTH + LINK_LENGTH;
        }
        // The worst is drawn last, on top of the others.
        picture.arrows.sort_by_key(|arrow| arrow.tone);
        picture
    }
}

impl NodeBox {
    fn of(peer: Peer) -> Self {
        Self { peer, x: 0, y: 0, height: BOX_HEIGHT, is_this_node: false, dots: Vec::new() }
    }

    pub(super) fn label(&self) -> String {
        shortened(&self.peer.name)
    }
}

fn curve(x: usize, from_y: usize, to_y: usize) -> String {
    let (bend, end) = (x + LINK_LENGTH / 2, x + LINK_LENGTH - 8);
    format!("M{x} {from_y}C{bend} {from_y} {bend} {to_y} {end} {to_y}")
}

fn column(mut peers: Vec<Peer>) -> Vec<NodeBox> {
    peers.sort_by_key(|peer| Reverse(peer.tone));
    let others = if peers.len() > BOXES_MAX { peers.split_off(BOXES_MAX - 1) } else { Vec::new() };
    peers.into_iter().map(NodeBox::of).chain(box_of_dots(others)).collect()
}

fn box_of_dots(peers: Vec<Peer>) -> Option<NodeBox> {
    let tone = peers.first()?.tone;
    let note = match peers.iter().filter(|peer| peer.tone != Tone::Good).count() {
        0 => "all well".to_owned(),
        troubled => format!("{troubled} with problems"),
    };
    let whole = Peer { name: format!("{} more", peers.len()), tone, note, link: String::new() };
    let height = BOX_HEIGHT + peers.len().div_ceil(DOTS_PER_ROW) * DOT_PITCH + 6;
    let place = |(index, peer)| {
        (17 + index % DOTS_PER_ROW * DOT_PITCH, BOX_HEIGHT + 4 + index / DOTS_PER_ROW * DOT_PITCH, peer)
    };
    Some(NodeBox { height, dots: peers.into_iter().enumerate().map(place).collect(), ..NodeBox::of(whole) })
}

/// Counts letters beyond ASCII double, as Chinese ones are that wide.
fn shortened(name: &str) -> String {
    let mut columns = 0;
    let past = name.char_indices().find(|(_, letter)| {
        columns += if letter.is_ascii() { 1 } else { 2 };
        columns > NAME_COLUMNS_MAX
    });
    past.map_or_else(|| name.to_owned(), |(end, _)| format!("{}…", &name[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hundred_destinations_fit_a_screen_and_the_failing_one_is_named() {
        let peer = |number| Peer {
            name: format!("ship-{number}"),
            tone: if number == 77 { Tone::Bad } else { Tone::Good },
            note: String::new(),
            link: String::new(),
        };
        let picture = Picture::new(Vec::new(), peer(0), (1..=100).map(peer).collect());
        let drawn: usize = picture.boxes.iter().map(|node| node.dots.len().max(1)).sum();
        assert_eq!((drawn, picture.boxes[1].label().as_str()), (101, "ship-77"));
        assert!(picture.height < 400 && picture.boxes.iter().all(|node| node.y + node.height <= picture.height));
    }
}
