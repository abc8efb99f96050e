SELECT country, SUM(o.cents - COALESCE(r.cents, 0)) AS cents
FROM shop.orders AS o
LEFT JOIN (SELECT order_id, SUM(cents) AS cents FROM shop.refunds GROUP BY order_id) AS r
  ON r.order_id = o.id
GROUP BY country
