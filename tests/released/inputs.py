"""The data of the fixtures. Every odd cell is in the new rows too, so that its rule shows in a prediction."""

from datetime import date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter
from PIL import Image


def write_csv(path, rows, seed):
    """A table as people type it, saved by pandas after some rows were dropped."""
    random = np.random.default_rng(seed)
    lines = [",born,joined,seen,discount,amount,region,member,flag,size,outcome"]
    for row in range(rows):
        day, month, discount = random.integers(1, 29), random.integers(1, 13), random.integers(60)
        year = ["68", "69", "05", "99", "30"][row % 5]  # 68 is 2068, and 69 is 1969
        cells = [
            3 * row + random.integers(3),
            f"{day % 12 + 1:02}.{month:02}.{year}",  # only the dots say that the day is first
            f"{13 if row == 0 else day}/{month}/2021",
            f"2023-{month:02}-{day:02}T{random.integers(24):02}:30:00{['+02:00', 'Z', '-05:00'][row % 3]}",
            f"{discount}%" if row % 6 else discount,
            ["-", "(12.5)", '"1,234.5"', "$40", "7-", "None", f"{random.uniform(0, 900):.2f}"][row % 7],
            ["north", "-", "south", "North", "", "NA", "None", "?"][row % 8],
            ["True", "False", "TRUE", "false"][random.integers(4)],
            random.integers(2),
            ["1", "0", "1.0", "large", "small", "medium", "large", "small", "medium"][row % 9],
            "-" if row % 11 == 4 else ["lost", "kept", "won"][discount // 20],
        ]
        lines.append(",".join(map(str, cells)))
    lines.insert(4, "# checked up to here,by hand")
    Path(path).write_text("\n".join(lines) + "\n")


def write_clean_csv(path, rows, seed):
    """Plain numbers, categories and ISO dates, which any reader takes in the same way."""
    random = np.random.default_rng(seed)
    lines = ["area,rooms,district,sold,price"]
    for _ in range(rows):
        area, rooms, district = random.uniform(30, 150), random.integers(1, 6), random.integers(3)
        sold = date(2021, 1, 1) + timedelta(days=int(random.integers(900)))
        price = 3 * area + 20 * rooms + 50 * district + random.normal(0, 10)
        lines.append(f"{area:.1f},{rooms},{['centre', 'harbour', 'hills'][district]},{sold},{price:.2f}")
    Path(path).write_text("\n".join(lines) + "\n")


def typed_rows(rows, seed):
    random = np.random.default_rng(seed)
    for row in range(rows):
        share, trace = random.integers(100) / 100, random.uniform(1, 9)
        start = datetime(2022, 1, 1) + timedelta(seconds=int(random.integers(5e7)), milliseconds=750)
        yield {
            "share": None if row % 7 == 3 else share,
            "trace": trace * 1e-9,
            "speck": trace * 1e-12 * (row % 4),
            "sealed": bool(random.integers(2)),
            "started": start,
            "due": start.date() + timedelta(days=int(random.integers(40))),
            "took": timedelta(hours=[1, 2, 30][row % 3]),
            "lag": timedelta(milliseconds=int(random.integers(4000))),  # short, so that its fraction matters
            "shift": time([6, 14, 22][random.integers(3)], 30),
            "line": ["a", "b", "-", None][row % 4],
            "output": 100 * share + 5 * trace + random.normal(),
        }


def write_parquet(path, rows, seed):
    frame = pl.DataFrame(list(typed_rows(rows, seed)))
    frame.with_columns(
        pl.col("share").cast(pl.Float32),
        pl.col("started").dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris"),
    ).write_parquet(path)


def write_xlsx(path, rows, seed):
    styles = {"share": "0%", "started": "yyyy-mm-dd hh:mm", "due": "dd/mm/yy", "took": "[h]:mm:ss", "shift": "hh:mm"}
    records = list(typed_rows(rows, seed))
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for column, name in enumerate(records[0]):
            style = book.add_format({"num_format": styles.get(name, "General")})
            sheet.write(0, column, name)
            sheet.write_column(1, column, [record[name] for record in records], style)


def write_images(path, rows, seed):
    """Two classes of images: in colour, with 16 bits, and transparent at another size."""
    random = np.random.default_rng(seed)
    for row in range(rows):
        name, low = [("dark", 0), ("light", 100)][row % 2]
        kinds = [
            random.integers(low, low + 156, (6, 6, 3), dtype=np.uint8),
            random.integers(256 * low, 256 * (low + 156), (6, 6), dtype=np.uint16),
            random.integers(low, low + 156, (7, 9, 4), dtype=np.uint8),
        ]
        Path(path, name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(kinds[row % 3]).save(Path(path, name, f"{row:02}.png"))


def write_arrays(path, rows, seed, shape=(8, 8, 1), classes=10):
    x = np.random.default_rng(seed).uniform(size=(rows, *shape)).astype("float32")
    np.savez(path, x=x, y=np.arange(rows) % classes)


def write_payments(path, rows, seed):
    """A rare class that sorts first, several currencies and offsets, and rows that stand twice."""
    random = np.random.default_rng(seed)
    lines = ["amount,paid,tier,term,verdict"]
    for row in range(rows):
        amount, hour = random.integers(1, 900), random.integers(24)
        cells = [
            f"{amount} {['USD', 'JPY', 'EUR'][row % 3]}",
            f"2023-{random.integers(1, 13):02}-{random.integers(1, 29):02}T{hour:02}:30:00{['+09:00', 'Z'][row % 2]}",
            ["gold", "Gold", "silver ", "Бронза", "БРОНЗА"][row % 5],
            ["30", "30.0", "open", "rolling", "trial"][random.integers(5)],
            "fraud" if amount + random.normal(0, 200) > 680 else "ok",
        ]
        lines += [",".join(cells)] * (1 + row % 2)
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_series(path, rows, seed):
    random = np.random.default_rng(seed)
    lines = ["day,shop,sold"]
    for shop, level in (("north", 20), ("south", 50)):
        for row in range(rows):
            day = date(2023, 1, 2) + timedelta(days=row)
            lines.append(f"{day},{shop},{level + 5 * (row % 7) + random.normal():.2f}")
    Path(path).write_text("\n".join(lines) + "\n")


def write_messages(path, rows, seed):
    """Text in two scripts, a third of it in capitals."""
    random = np.random.default_rng(seed)
    words = {
        "praise": ["good", "хорошо", "élégant", "straße"],
        "blame": ["bad", "плохо", "fâché", "late"],
    }
    lines = ["message,mood"]
    for row in range(rows):
        mood = list(words)[row % 2]
        text = " ".join(random.choice([*words[mood], "it", "was"], 6))
        lines.append(f"{text.upper() if row % 3 == 0 else text},{mood}")
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
