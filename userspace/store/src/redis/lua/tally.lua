-- Buckets and windows: a string of used, extra, at and expires.
do
  local function is_bucket(c)
    return c.kind == 'token' or c.kind == 'leaky'
  end

  local function window_end(c)
    return (floor(c.at / c.b) + 1) * c.b
  end

  local function load(c)
    c.used, c.extra, c.at = 0, 0, now
    local stored = call('GET', c.key)
    if not stored then return end
    local used, extra, at, expires = unpack('>dddd', stored)
    c.at = max(now, at)
    if expires <= c.at then return end
    c.expires = expires
    if is_bucket(c) then
      local drained, progress = scale(c.at - at, c.a, extra < c.b and extra or 0, c.b)
      if drained < used then c.used, c.extra = used - drained, progress end
      return
    end
    local windows = floor(c.at / c.b) - floor(at / c.b)
    if windows == 0 then c.used, c.extra = used, extra elseif windows == 1 then c.extra = used end
    if c.kind == 'fixed' then c.extra = 0 end
  end

  local function save(c, expires)
    call('SET', c.key, pack('>dddd', c.used, c.extra, c.at, expires), 'PX', time_to_live(expires))
  end

  local function bucket_down_to(c, level)
    if c.used <= level then return c.at end
    local wait, rest = scale(c.used - level - 1, c.b, c.b - c.extra, c.a)
    return c.at + min(wait + (rest > 0 and 1 or 0), LONGEST)
  end

  local function window_down_to(c, level)
    local fading, room, gone_at = c.extra, level - c.used, window_end(c)
    if room < 0 then
      if c.kind == 'fixed' then return gone_at end
      fading, room, gone_at = c.used, level, gone_at + c.b
    end
    local overlap, rest = scale(room + 1, c.b, 0, fading)
    return gone_at - overlap + (rest == 0 and 1 or 0)
  end

  local function empty_at(c)
    if is_bucket(c) then return bucket_down_to(c, 0) end
    if c.used == 0 and c.extra == 0 then return c.at end
    return window_end(c) + (c.kind == 'sliding' and c.used > 0 and c.b or 0)
  end

  local tally = { reset = forget }

  function tally.check(c)
    if c.limit == 0 then return false end
    load(c)
    c.outstanding = c.used
    if not is_bucket(c) then c.outstanding = c.used + scale(c.extra, window_end(c) - c.at, 0, c.b) end
    return c.outstanding + c.cost <= c.limit
  end

  function tally.commit(c, admitted)
    if c.limit == 0 then return 0, 0, now, now end
    local ready_at = now
    if c.cost > c.limit or c.fits and c.kind == 'leaky' then
      ready_at = empty_at(c)
    elseif not c.fits then
      ready_at = (is_bucket(c) and bucket_down_to or window_down_to)(c, c.limit - c.cost)
    end
    local charged = admitted and c.fits
    if charged then c.used, c.outstanding = c.used + c.cost, c.outstanding + c.cost end
    local expires = empty_at(c)
    if charged or c.expires and c.expires ~= expires then save(c, expires) end
    return c.limit, c.outstanding, ready_at, expires
  end

  function tally.adjust(c)
    if c.limit == 0 then return end
    load(c)
    local windows = floor(c.at / c.b) - floor(charged_at / c.b)
    if c.cost > 0 or is_bucket(c) or windows <= 0 then
      c.used = add(c.used, c.cost)
    elseif windows == 1 then
      c.extra = add(c.extra, c.cost)
    end
    if c.used == 0 and is_bucket(c) then c.extra = 0 end
    save(c, empty_at(c))
  end

  meters.token, meters.leaky, meters.fixed, meters.sliding = tally, tally, tally, tally
end

