# File: its target, whether that is a class, the columns to leave out, and `header: false` if it has none.
adult-train.csv: {target: column_15, classes: true, header: false}
telco_churn.csv: {target: Churn, classes: true, drop: [customerID]}
credit_scoring.csv: {target: Status, classes: true}
phoneme.csv: {target: column_6, classes: true, header: false}
online_shoppers.csv: {target: Revenue, classes: true}
letter.csv: {target: letter, classes: true}
wine_white.csv: {target: quality, classes: true}
california.csv: {target: median_house_value}
diamonds.csv: {target: price}
bike_hourly.csv: {target: cnt, drop: [instant, dteday, casual, registered]}
