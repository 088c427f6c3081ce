-- Adds or replaces entries of a journal, then trims it.
-- ARGV: the most entries to keep, the first key to keep, then each entry's key and text.
local journal = KEYS[1]
for index = 3, #ARGV, 2 do
  local key = ARGV[index]
  -- '!' is the character after the space that ends a key.
  redis.call('ZREMRANGEBYLEX', journal, '[' .. key .. ' ', '(' .. key .. '!')
  redis.call('ZADD', journal, 0, key .. ' ' .. ARGV[index + 1])
end
redis.call('ZREMRANGEBYLEX', journal, '-', '(' .. ARGV[2])
redis.call('ZREMRANGEBYRANK', journal, 0, -1 - tonumber(ARGV[1]))
-- Nodes trim it while any runs. This is for a fleet that has gone.
redis.call('EXPIRE', journal, 400 * 86400)
