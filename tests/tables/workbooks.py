"""Workbooks written by XlsxWriter, which shares no code with the reader."""

import io

import xlsxwriter


def write_workbook(sheets, first_row=0, first_column=0, **options):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "d/m/yy h:mm"} | options) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for i, row in enumerate(rows, first_row):
                sheet.write_row(i, first_column, row)
    return file.getvalue()
