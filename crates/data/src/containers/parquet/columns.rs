//! Whole columns of a Parquet file on disk, and single cells of a column too large to hold.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int32Type, Int64Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use willfit_formats::File;

use super::footer::footer;
use super::guard::{Checked, damaged, guarded};
use crate::error::Fault;
use crate::{Error, Place, Result};

const REWRITE: &str = "Repair the row, or remove its episode";

pub struct ParquetTable {
    path: Arc<str>,
    size_bytes: u64,
    metadata: ParquetMetaData,
}

/// A column of numbers, or of lists of one length.
pub struct Numbers {
    pub values: Vec<f64>,
    pub width: usize,
}

/// One row group of one column.
pub struct ColumnPart {
    path: Arc<str>,
    column: ColumnChunkMetaData,
    /// Which of the file's rows it holds.
    pub rows: Range<usize>,
}

impl ParquetTable {
    /// The file's name must be its path.
    pub async fn open(file: &dyn File) -> Result<Self> {
        Ok(Self { path: file.name().into(), size_bytes: file.size_bytes(), metadata: footer(file).await? })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.metadata.file_metadata().schema().get_fields().iter().map(|field| field.name()).collect()
    }

    /// `None` if there is no such column.
    pub fn numbers(&self, name: &str) -> Result<Option<Numbers>> {
        let Some(parts) = self.parts(&[name])? else { return Ok(None) };
        let (mut values, mut width) = (Vec::new(), None);
        for part in parts {
            values.extend(match part.column.column_type() {
                Type::FLOAT => part.whole::<FloatType, _>(&mut width, f64::from)?,
                Type::DOUBLE => part.whole::<DoubleType, _>(&mut width, f64::from)?,
                Type::INT32 => part.whole::<Int32Type, _>(&mut width, f64::from)?,
                Type::INT64 => part.whole::<Int64Type, _>(&mut width, |number| number as f64)?,
                Type::BOOLEAN => part.whole::<BoolType, _>(&mut width, f64::from)?,
                _ => return Err(part.refuse(None, "does not hold numbers", "Name a column that does")),
            });
        }
        Ok(Some(Numbers { values, width: width.unwrap_or(1) }))
    }

    /// `None` if there is no such column.
    pub fn texts(&self, name: &str) -> Result<Option<Vec<String>>> {
        let Some(parts) = self.parts(&[name])? else { return Ok(None) };
        let mut texts = Vec::new();
        for part in parts {
            part.check_is_bytes()?;
            let text = |bytes: ByteArray| String::from_utf8_lossy(bytes.data()).into_owned();
            texts.extend(part.whole::<ByteArrayType, _>(&mut Some(1), text)?);
        }
        Ok(Some(texts))
    }

    /// Of the first column whose path starts so, such as a struct's name and its field's.
    pub fn parts(&self, path: &[&str]) -> Result<Option<Vec<ColumnPart>>> {
        let columns = self.metadata.file_metadata().schema_descr().columns();
        let is_it = |parts: &[String]| parts.get(..path.len()).is_some_and(|start| start == path);
        let Some(index) = columns.iter().position(|column| is_it(column.path().parts())) else { return Ok(None) };
        let (mut parts, mut start) = (Vec::new(), 0);
        for group in self.metadata.row_groups().iter().filter(|group| group.num_rows() != 0) {
            let checked = guarded(|| {
                let (column, rows) = (group.column(index), u32::try_from(group.num_rows())? as usize);
                let (first_byte, size_bytes) = column.byte_range();
                Ok((first_byte.saturating_add(size_bytes) <= self.size_bytes).then(|| (column.clone(), rows)))
            });
            let checked = checked.and_then(|part| part.ok_or_else(|| damaged("a column lies outside the file")));
            let (column, rows) = checked.map_err(|fault| fault.at(Place::whole(&self.path)))?;
            parts.push(ColumnPart { path: self.path.clone(), column, rows: start..start + rows });
            start += rows;
        }
        Ok(Some(parts))
    }
}

impl ColumnPart {
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The most that reading cells holds: a writer may put the whole part in one page.
    pub fn reading_bytes(&self) -> u64 {
        self.column.compressed_size().unsigned_abs().saturating_add(self.column.uncompressed_size().unsigned_abs())
    }

    /// Hands `take` the bytes in each of the file's `rows`, which must rise and lie in this part.
    pub fn cells<T>(&self, rows: &[usize], take: impl Fn(usize, &[u8]) -> T) -> Result<Vec<T>> {
        self.check_is_bytes()?;
        let (mut reader, mut next) = (self.reader::<ByteArrayType>()?, self.rows.start);
        let cell = |&row: &usize| {
            let mut values = Vec::new();
            let read = guarded(|| {
                reader.skip_records(row - next)?;
                reader.read_records(1, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)
            });
            read.map_err(|fault| self.place(fault, Some(row)))?;
            next = row + 1;
            let value = values.pop().ok_or_else(|| self.refuse(Some(row), "is empty", REWRITE))?;
            Ok(take(row, value.data()))
        };
        rows.iter().map(cell).collect()
    }

    /// Every value, if all rows have `width` of them. The first row that is read sets it.
    fn whole<T: DataType, U>(&self, width: &mut Option<usize>, convert: impl Fn(T::T) -> U) -> Result<Vec<U>> {
        let (mut reader, mut defined, mut repeated, mut values) = (self.reader::<T>()?, vec![], vec![], vec![]);
        let read =
            guarded(|| reader.read_records(self.rows.len(), Some(&mut defined), Some(&mut repeated), &mut values));
        let (rows, _, levels) = read.map_err(|fault| self.place(fault, None))?;
        if rows != self.rows.len() {
            return Err(self.place(damaged("a column has fewer rows than its table"), None));
        }
        // A level of repetition of zero starts a row.
        repeated.resize(levels, 0);
        let (mut start, present) = (0, self.column.column_descr().max_def_level());
        for (row, cell) in self.rows.clone().zip(repeated.chunk_by(|_, &level| level > 0)) {
            if defined.iter().skip(start).take(cell.len()).any(|&level| level < present) {
                return Err(self.refuse(Some(row), "has an empty value", REWRITE));
            }
            let width = *width.get_or_insert(cell.len());
            if cell.len() != width {
                return Err(self.refuse(Some(row), &format!("has {} values, not {width}", cell.len()), REWRITE));
            }
            start += width;
        }
        Ok(values.into_iter().map(convert).collect())
    }

    fn reader<T: DataType>(&self) -> Result<ColumnReaderImpl<T>> {
        let open = || {
            let file = Arc::new(fs::File::open(&*self.path)?);
            let pages: Box<dyn PageReader> =
                Box::new(SerializedPageReader::new(file, &self.column, self.rows.len(), None)?);
            Ok(ColumnReaderImpl::new(self.column.column_descr_ptr(), Box::new(Checked(pages))))
        };
        guarded(open).map_err(|fault| self.place(fault, None))
    }

    fn check_is_bytes(&self) -> Result<()> {
        match self.column.column_type() {
            Type::BYTE_ARRAY => Ok(()),
            _ => Err(self.refuse(None, "holds neither text nor bytes", "Write the file again")),
        }
    }

    fn refuse(&self, row: Option<usize>, fault: &str, next_step: &'static str) -> Error {
        self.place(Fault::new(format!("`{}` {fault}", self.column.column_path().parts()[0]), next_step), row)
    }

    fn place(&self, fault: Fault, row: Option<usize>) -> Error {
        fault.at(Place { row: row.map(|row| row + 1), ..Place::whole(&self.path) })
    }
}
