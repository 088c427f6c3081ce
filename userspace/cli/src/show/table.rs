//! Columns of text. A report can have ten million cells, so all of them share one buffer.

use unicode_width::UnicodeWidthStr;

use super::plain;

const GAP: usize = 2;
/// No cell holds one, since [`plain`] spells it out.
const END_OF_CELL: char = '\n';

pub(super) struct Table<const N: usize> {
    /// Row after row, the titles first.
    cells: String,
    widths: [usize; N],
    /// Whether a column has anything below its title.
    is_used: [bool; N],
}

impl<const N: usize> Table<N> {
    pub(super) fn new(titles: [&str; N]) -> Self {
        let mut table = Self { cells: String::new(), widths: [0; N], is_used: [false; N] };
        table.push(&titles);
        Self { is_used: [false; N], ..table }
    }

    pub(super) fn push(&mut self, row: &[impl AsRef<str>; N]) {
        for (column, cell) in row.iter().enumerate() {
            let cell = plain(cell.as_ref());
            self.widths[column] = self.widths[column].max(width(&cell));
            self.is_used[column] |= !cell.is_empty();
            self.cells.push_str(&cell);
            self.cells.push(END_OF_CELL);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_used.contains(&true)
    }

    /// Leaves out the columns that are not used, and the spaces at the end of each line.
    pub(super) fn write_to(&self, text: &mut String) {
        let spaces = " ".repeat(self.widths.iter().sum::<usize>() + N * GAP);
        let mut owed = 0;
        for (column, cell) in (0..N).cycle().zip(self.cells.split_terminator(END_OF_CELL)) {
            if !cell.is_empty() && self.is_used[column] {
                text.push_str(&spaces[..owed]);
                text.push_str(cell);
                owed = self.widths[column] + GAP - width(cell);
            } else if self.is_used[column] {
                owed += self.widths[column] + GAP;
            }
            if column == N - 1 {
                text.push('\n');
                owed = 0;
            }
        }
    }
}

fn width(cell: &str) -> usize {
    if cell.is_ascii() { cell.len() } else { cell.width() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_on_a_terminal() {
        let mut table = Table::new(["A", "UNUSED", "B", "C"]);
        assert!(table.is_empty());
        [["東京", "", "1", ""], ["", "", "", "z"], ["a\n", "", "22", "y"]]
            .iter()
            .for_each(|row| table.push(row));
        let mut text = String::new();
        table.write_to(&mut text);
        assert_eq!(text, "A     B   C\n東京  1\n          z\na\\n   22  y\n");
    }
}
